"""A reference implementation: the explicit state graph of a tiny system, and CTL by its definitions."""

from itertools import product

from cpsverify.model.terms import TRUE, Term, TermEvaluator, and_, eq, make_next


class ReferenceGraph:
    def __init__(self, system):
        def enumerate_valuations(variables):
            domains = [system.domains.get(variable, (False, True)) for variable in variables]
            return [dict(zip(variables, values, strict=True)) for values in product(*domains)]

        valid = and_(*system.constraints)
        step = and_(*system.transitions, *(eq(make_next(v), term) for v, term in system.updates.items()))
        evaluate_state, evaluate_step = (
            TermEvaluator([valid, system.init]),
            TermEvaluator([step, TRUE, *system.fairness]),
        )
        self.states = [state for state in enumerate_valuations(system.state) if evaluate_state(state)[valid]]
        self.initial = {s for s, state in enumerate(self.states) if evaluate_state(state)[system.init]}
        self.conditions = system.fairness or (TRUE,)
        self.edges = {}
        next_valuations = [{make_next(variable): value for variable, value in state.items()} for state in self.states]
        pending = list(self.initial)
        while pending:
            if (source := pending.pop()) not in self.edges:
                self.edges[source] = {}
                for inputs, (target, next_values) in product(
                    enumerate_valuations(system.inputs), enumerate(next_valuations)
                ):
                    if (values := evaluate_step(self.states[source] | inputs | next_values))[step]:
                        self.edges[source].setdefault(target, set()).update(
                            condition for condition in self.conditions if values[condition]
                        )
                pending += self.edges[source]
        self.reached = set(self.edges)
        self.fair = self.compute_fair_eg(self.reached)

    def compute_eu(self, within, goal):
        states = set(goal)
        while added := {s for s in within - states if not states.isdisjoint(self.edges[s])}:
            states |= added
        return states

    def compute_fair_eg(self, within):
        sources = {s: self.compute_eu(within, {s}) for s in within}
        on_fair_cycle = set()
        for state in within:
            component = {s for s in sources[state] if state in sources[s]}
            satisfied_conditions = {c for s in component for t in component for c in self.edges[s].get(t, ())}
            if satisfied_conditions.issuperset(self.conditions):
                on_fair_cycle.add(state)
        return self.compute_eu(within, on_fair_cycle)

    def label_states(self, formula):
        all_states = self.reached
        if isinstance(formula, Term):
            evaluate = TermEvaluator([formula])
            return {s for s in all_states if evaluate(self.states[s])[formula]}
        args = [self.label_states(arg) for arg in formula.args]
        f, g, fair = args[0], args[-1], self.fair
        return {
            "not": lambda: all_states - f,
            "and": lambda: set.intersection(*args),
            "or": lambda: set.union(*args),
            "iff": lambda: all_states - (f ^ g),
            "EX": lambda: {s for s in all_states if f & fair & self.edges[s].keys()},
            "AX": lambda: {s for s in all_states if fair & self.edges[s].keys() <= f},
            "EF": lambda: self.compute_eu(all_states, f & fair),
            "AG": lambda: all_states - self.compute_eu(all_states, fair - f),
            "EG": lambda: self.compute_fair_eg(f),
            "AF": lambda: all_states - self.compute_fair_eg(all_states - f),
            "EU": lambda: self.compute_eu(f, g & fair),
            "AU": lambda: (
                all_states - self.compute_eu(all_states - g, fair - f - g) - self.compute_fair_eg(all_states - g)
            ),
            "ER": lambda: self.compute_eu(g, f & g & fair) | self.compute_fair_eg(g),
            "AR": lambda: all_states - self.compute_eu(all_states - f, fair - g),
        }[formula.op]()

    def compute_verdict(self, formula):
        start = self.initial & self.fair
        return "blocked" if not start else "safe" if start <= self.label_states(formula) else "unsafe"
