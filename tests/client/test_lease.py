from fractions import Fraction

import pytest

from cpsverify.client.lease import Fallback, Lease, LeaseConfig, Outcome
from cpsverify.model.errors import InputError
from cpsverify.protocol.decision import Decision, Reason


def make_lease(**overrides):
    return Lease(LeaseConfig(**{"period": 1, "lease": 2, "deadline": 0.5, **overrides}))


def make_decision(request_id, reason="safe", **fields):
    return Decision(Reason(reason), id=request_id, fallback="brake", **fields)


def run_cycle(lease, sampled_at, reason="safe", **fields):
    request_id = f"r{sampled_at}"
    return lease.open_request(request_id, f"command {sampled_at}", sampled_at, sampled_at) + lease.handle_decision(
        make_decision(request_id, reason, **fields), sampled_at + 0.1
    )


def get_fallback_reasons(events):
    return [event.reason for event in events if isinstance(event, Fallback)]


def get_outcome_reasons(events):
    return [event.reason for event in events if isinstance(event, Outcome)]


def test_starts_in_fallback_and_the_first_go_releases():
    lease = make_lease()
    assert lease.grant is None and lease.advance_time(100) == []
    (outcome,) = run_cycle(lease, 100)
    assert outcome.go and outcome.command == lease.grant.command == "command 100"


def test_the_lease_counts_from_the_sample():
    lease = make_lease()
    lease.open_request("a", None, 10, 10.3)
    lease.handle_decision(make_decision("a"), 10.4)
    assert lease.get_next_deadline() == 12 and lease.advance_time(11.999) == []
    assert lease.advance_time(12) == [Fallback("lease_expired", 12, "brake")]
    assert lease.grant is None and lease.advance_time(13) == []


def test_grant_never_holds_an_unverified_command():
    lease = make_lease()
    run_cycle(lease, 0)
    lease.open_request("next", "faster", 1, 1)
    assert get_outcome_reasons(lease.advance_time(1.5)) == ["silence"]
    assert lease.grant.command == "command 0"


@pytest.mark.parametrize(("answered_id", "arrival_time"), [("b", 1.5), ("a", 1.1), ("other", 1.1), (None, 1.1)])
def test_late_superseded_and_foreign_gos_are_ignored(answered_id, arrival_time):
    lease = make_lease()
    lease.open_request("a", None, 0.9, 0.9)
    assert get_outcome_reasons(lease.open_request("b", None, 1, 1)) == ["superseded"]
    lease.handle_decision(make_decision(answered_id), arrival_time)
    assert lease.grant is None


def test_go_after_lease_expiry_stays_latched():
    lease = make_lease()
    run_cycle(lease, 0)
    lease.open_request("b", None, 1.9, 1.9)
    events = lease.handle_decision(make_decision("b"), 2.1)
    assert (get_fallback_reasons(events), get_outcome_reasons(events), lease.grant) == (
        ["lease_expired"],
        ["latched"],
        None,
    )


@pytest.mark.parametrize("reason", [reason for reason in Reason if reason is not Reason.SAFE])
def test_every_no_go_falls_back_once_and_latches(reason):
    lease = make_lease()
    run_cycle(lease, 0)
    fallback, outcome = run_cycle(lease, 1, reason)
    assert (fallback.reason, fallback.action, outcome.go) == (reason, "brake", False)
    assert get_fallback_reasons(run_cycle(lease, 2, reason)) == []
    assert get_outcome_reasons(run_cycle(lease, 3)) == ["latched"]
    lease.reset()
    assert lease.grant is None
    assert run_cycle(lease, 4)[0].go


def test_before_the_first_go_only_a_definite_no_go_latches():
    lease = make_lease()
    assert get_fallback_reasons(run_cycle(lease, 0, "timeout")) == [] and not lease.latched
    assert get_fallback_reasons(run_cycle(lease, 1, "unsafe")) == ["unsafe"] and lease.latched


def test_recovery_needs_consecutive_gos_and_a_duplicate_counts_once():
    lease = make_lease(recover_after=2)
    run_cycle(lease, 0, "unsafe")
    run_cycle(lease, 1)
    lease.handle_decision(make_decision("r1"), 1.2)
    lease.open_request("lost", None, 2, 2)
    assert get_outcome_reasons(run_cycle(lease, 3)) == ["silence", "latched"]
    assert run_cycle(lease, 4)[0].go


def test_transient_no_go_waits_for_the_redundant_daemon():
    lease = make_lease(daemons=2)
    run_cycle(lease, 0)
    assert run_cycle(lease, 1, "overload") == []
    assert lease.handle_decision(make_decision("r1"), 1.2)[0].go
    assert run_cycle(lease, 2, "error") == []
    assert get_fallback_reasons(lease.advance_time(2.5)) == ["error"]


def test_a_violation_from_a_second_daemon_revokes_the_go():
    lease = make_lease(daemons=2)
    run_cycle(lease, 0)
    assert lease.handle_decision(make_decision("r0", "timeout"), 0.2) == []
    assert get_fallback_reasons(lease.handle_decision(make_decision("r0", "unsafe"), 0.3)) == ["unsafe"]


def test_the_horizon_must_cover_lease_and_reaction_exactly():
    config = {"period": 0.05, "deadline": 0.05, "lease": 0.1, "reaction": 0.2}
    for horizon, expected in (("0.3", "safe"), ("0.29999999999999999", "short_horizon")):
        lease = make_lease(**config)
        lease.open_request("a", None, 0, 0)
        assert get_outcome_reasons(lease.handle_decision(make_decision("a", horizon=Fraction(horizon)), 0.01)) == [
            expected
        ]


def test_without_reaction_only_a_go_for_all_time_releases():
    fallback, outcome = run_cycle(make_lease(), 0, horizon=Fraction(1000))
    assert fallback.reason == outcome.reason == "short_horizon" and "set reaction=" in outcome.detail
    assert run_cycle(make_lease(reaction=0), 0, horizon=Fraction(2))[0].go


def test_configured_hashes_ignore_other_models():
    lease = make_lease(model_hashes=("old", "new"))
    assert run_cycle(lease, 0, "wrong_model", model="other") == []
    assert lease.handle_decision(make_decision("r0", model="old"), 0.2)[0].go
    assert lease.handle_decision(make_decision("r0", model="new"), 0.2) == []
    assert lease.handle_decision(make_decision("r0", "unsafe", model="other"), 0.3) == []
    assert run_cycle(lease, 1, model="other") == []
    (outcome,) = lease.advance_time(1.5)
    assert outcome.reason == "silence" and "other" in outcome.detail and not lease.latched


@pytest.mark.parametrize("request_id", ["r1", "r2"])
def test_two_hashes_for_one_request_fall_back(request_id):
    lease = make_lease()
    for sampled_at in range(3):
        assert run_cycle(lease, sampled_at, model="first")[0].go
    assert get_fallback_reasons(lease.handle_decision(make_decision(request_id, model="second"), 2.2)) == [
        "wrong_model"
    ]
    lease.reset()
    assert run_cycle(lease, 3, model="first")[0].go


def test_another_model_never_releases_after_the_pinned_one_stops():
    lease = make_lease(recover_after=1)
    run_cycle(lease, 0, model="first")
    for sampled_at in range(1, 4):
        assert (
            get_outcome_reasons(run_cycle(lease, sampled_at, model="second")) == ["wrong_model"] and lease.grant is None
        )
        lease.reset()


@pytest.mark.parametrize("model", ["first", "second"])
def test_two_hashes_for_the_first_request_disqualify_both(model):
    lease = make_lease()
    run_cycle(lease, 0, model="first")
    assert get_fallback_reasons(lease.handle_decision(make_decision("r0", "unsafe", model="second"), 0.2)) == [
        "wrong_model"
    ]
    lease.reset()
    assert get_outcome_reasons(run_cycle(lease, 1, model=model)) == ["wrong_model"]


def test_the_pinned_hash_follows_a_reload():
    lease = make_lease()
    run_cycle(lease, 0, model="old")
    lease.open_request("slow", None, 0.5, 0.5)
    assert run_cycle(lease, 1, model="new", replaces=("old",))[-1].go
    assert lease.handle_decision(make_decision("slow", "timeout", model="old"), 1.2) == []
    assert get_outcome_reasons(run_cycle(lease, 2, model="old")) == ["wrong_model"]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"lease": 1.49}, "at least period . deadline = 1.5"),
        ({"deadline": 1.1, "lease": 9}, "past the period"),
        ({"lease": float("inf")}, "positive"),
        ({"period": float("nan")}, "positive"),
        ({"reaction": -1}, "zero or more"),
        ({"recover_after": 0}, "1 or more"),
    ],
)
def test_invalid_config_is_refused(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_lease(**overrides)


@pytest.mark.parametrize("sampled_at", [1.7e9, float("nan")])
def test_a_sample_time_from_another_clock_is_refused(sampled_at):
    with pytest.raises(InputError, match="monotonic"):
        make_lease().open_request("a", None, sampled_at, 5)


def test_sample_age_shortens_the_lease_but_not_the_deadline():
    lease = make_lease()
    lease.open_request("a", None, 10, 10, sample_age=1.5)
    assert get_outcome_reasons(lease.handle_decision(make_decision("a"), 10.4)) == ["safe"]
    assert get_fallback_reasons(lease.advance_time(10.5)) == ["lease_expired"]
    lease.reset()
    lease.open_request("b", None, 11, 11, sample_age=1.9)
    assert get_outcome_reasons(lease.handle_decision(make_decision("b"), 11.2)) == ["lease_expired"]
    assert lease.grant is None


def test_revoking_latches_only_a_released_plant_and_voids_the_open_request():
    lease = make_lease()
    assert lease.revoke_grant("sensor", "", 0) == [] and not lease.latched
    run_cycle(lease, 1)
    lease.open_request("a", None, 2, 2)
    events = lease.revoke_grant("sensor", "", 2.1)
    assert get_fallback_reasons(events) == get_outcome_reasons(events) == ["sensor"] and lease.latched
    lease.reset()
    assert lease.handle_decision(make_decision("a"), 2.2) == [] and lease.grant is None
