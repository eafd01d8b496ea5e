"""Rejects a model in which an expression can be undefined, or an assigned value can lie outside its type.

As in NuSMV, every valuation within the variables' types is checked, whether reachable or not.
"""

from collections.abc import Mapping, Sequence

from cpsverify.model.terms import FALSE, Op, Term, const, get_variables, ite, make_next, var
from cpsverify.readers.smv.tokens import SmvCursor
from cpsverify.readers.smv.values import Content, ErrorConditions, build_exists, build_not_subset
from cpsverify.util.budget import Budget
lazy from cpsverify.solvers.bdd.encoding import BddEncoding
lazy from cpsverify.solvers.bdd.manager import pick_solution
lazy from cpsverify.solvers.bdd.variable_order import compute_declaration_order

Domains = Mapping[Term, Sequence[int]]
_MAX_EXAMPLE_VARIABLES = 6


def build_out_of_type_condition(content: Content, variable: Term, domains: Domains) -> Term:
    """Return the condition under which some member of `content` is outside the domain of `variable`."""
    domain = domains[variable]
    allowed: Content = domain if isinstance(domain, range) else [const(value) for value in domain]
    values = domain if isinstance(domain, range) else set(domain)
    cache: dict[Term | range, Term] = {}

    def is_outside(member: Term | range) -> Term:
        if member not in cache:
            if isinstance(member, range):
                cache[member] = build_not_subset(member, allowed)
            elif member.op is Op.ITE:
                cache[member] = ite(member.args[0], is_outside(member.args[1]), is_outside(member.args[2]))
            elif member.op is Op.CONST:
                cache[member] = const(member.value not in values)
            else:
                has_same_domain = not member.args and domains[var(member.value, member.sort)] == domain
                cache[member] = FALSE if has_same_domain else build_not_subset(member, allowed)
        return cache[member]

    return build_exists(content, is_outside)


def check_well_definedness(
    error_conditions: ErrorConditions, domains: Domains, symbols: Mapping[str, int], tokens: SmvCursor
) -> None:
    if not error_conditions:
        return
    conditions = list(error_conditions.values())
    variables = list(dict.fromkeys(var(leaf.value, leaf.sort) for leaf in get_variables(conditions)))
    encoding = BddEncoding(
        compute_declaration_order(variables, (), conditions, domains), set(variables), domains, Budget()
    )
    in_domain = {
        leaf: encoding.make_domain_constraint(leaf)
        for variable in variables
        for leaf in (variable, make_next(variable))
    }
    labels = {code: symbol for symbol, code in symbols.items()}
    for error_site, condition in error_conditions.items():
        if not (violations := encoding.to_bdd(condition)).satisfiable():
            continue
        support = get_variables([condition])
        if (violations := violations & encoding.manager.make_and(in_domain[leaf] for leaf in support)).satisfiable():
            assignments = [
                f"{f'next({leaf.value})' if leaf.op is Op.NEXT else leaf.value} = "
                f"{labels.get(int(value)) or str(value).upper()}"
                for leaf, value in encoding.decode_values(
                    pick_solution(violations), support[:_MAX_EXAMPLE_VARIABLES]
                ).items()
            ]
            example = (
                f" (as when {', '.join(assignments)}{', ...' * (len(support) > _MAX_EXAMPLE_VARIABLES)})"
                if assignments
                else ""
            )
            problem, separator, hint = error_site.message.partition("; ")
            raise tokens.make_error(f"{problem}{example}{separator}{hint}", error_site.token_index)
