import pytest
from pydantic import ValidationError

from mlmtl_cli.experiment.claims import Claim
from mlmtl_cli.experiment.report.results import read_results
from mlmtl_cli.experiment.report.verdicts import Verdict, judge

HOLDS, FAILS, INCONCLUSIVE, UNTESTABLE = Verdict
# a beats b steadily at 10, by chance at 20, and loses at 30; c trails both.
SCORES = {
    "a": {10: [1.0, 2.0, 3.0], 20: [1.0, 2.5, 2.2], 30: [1.1, 1.1, 1.1]},
    "b": {10: [1.5, 2.51, 3.49], 20: [1.5, 2.0, 2.5], 30: [1.0, 1.0, 1.0]},
    "c": {10: [9.0, 9.0, 9.0], 20: [9.0, None, 10.0], 30: [9.0, 9.0, 9.0]},
}


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ({"order": [["a", "B"], "c"]}, HOLDS),
        ({"order": ["a", "b", "c"]}, FAILS),
        ({"order": ["a", "b", "c"], "below_size": 20}, HOLDS),
        ({"order": ["a", "b", "c"], "below_size": 30}, INCONCLUSIVE),
        ({"order": ["b", "a"], "sizes": 20}, INCONCLUSIVE),
        ({"order": ["a", ["b", "c"]], "mostly": True}, HOLDS),
        ({"order": ["a", "b"], "mostly": True}, INCONCLUSIVE),
        ({"order": ["a", "b"], "mostly": True, "from_size": 20}, FAILS),
        ({"order": ["a", "b"], "p": 0.01, "sizes": 10}, HOLDS),
        ({"order": ["b", "a"], "p": 0.01, "sizes": 10}, FAILS),
        ({"order": ["a", "b"], "p": 0.01, "sizes": 20}, FAILS),
        ({"order": ["b", "a"], "margin": 0.09, "sizes": 30}, HOLDS),
        ({"order": ["b", "a"], "margin": 0.1, "sizes": 30}, FAILS),
        ({"order": ["a", "b"], "margin": 0.19, "sizes": 10}, INCONCLUSIVE),
        ({"order": ["a", "b"], "slack": 0.11, "sizes": [10, 30]}, HOLDS),
        ({"order": ["a", "b"], "slack": 0.09}, FAILS),
        ({"order": ["b", "a"], "at": {"b": 30, "a": 30}}, HOLDS),
        ({"order": ["c", "b"], "at": {"c": 10, "b": 30}}, FAILS),
        ({"not_behind": ["a", ["b", "c"]], "below_size": 30}, HOLDS),
        ({"not_behind": ["b", "a"], "sizes": 20}, HOLDS),
        ({"not_behind": ["a", "b"]}, FAILS),
        ({"not_behind": ["b", "a"], "at": {"b": 10, "a": 30}}, HOLDS),
        ({"not_behind": ["c", "a"], "at": {"c": 10, "a": 30}}, FAILS),
        ({"tied": ["a", "b"], "sizes": 20}, HOLDS),
        ({"tied": ["a", "b"], "sizes": 10}, FAILS),
        ({"value": "a", "at_least": 1, "at_most": 2, "sizes": 30}, HOLDS),
        ({"value": "a", "at_most": 1.95}, INCONCLUSIVE),
        ({"value": "a", "at_most": 1.05}, FAILS),
        ({"growth": ["b", "c"]}, HOLDS),
        ({"growth": ["c", "b"]}, FAILS),
        ({"growth": ["b", "a"]}, INCONCLUSIVE),
        ({"growth": ["a", "b"], "sizes": 10}, UNTESTABLE),
        ({"order": ["a", "absent"]}, UNTESTABLE),
        ({"order": ["a", "c"], "sizes": [10, 40]}, UNTESTABLE),
        ({"order": ["a", "c"], "from_size": 40}, UNTESTABLE),
        ({"order": ["a", "c"], "metric": "auc"}, UNTESTABLE),
        ({"gain": ["a", "c"], "exceeds": "absent"}, UNTESTABLE),
        ({"untestable": "The data is private."}, UNTESTABLE),
    ],
)
def test_verdicts(make_run, check, verdict):
    assert judge(Claim(says="x", **check), read_results(make_run(SCORES)), {}).verdict is verdict


def test_the_evidence_quotes_the_worst_comparison(make_run):
    evidence = judge(Claim(says="x", order=["a", "b", "c"]), read_results(make_run(SCORES)), {}).evidence
    assert "4 of 6 comparisons; 1 undecided" in evidence and "missed at m = 30" in evidence
    assert "a 1.100 against b 1.000 (10.0% behind, p < 0.0001)" in evidence
    assert "Failed trials" in evidence


def test_a_test_needs_two_trials_and_higher_scores_can_be_better(make_run):
    results = read_results(make_run({"a": {10: [0.9]}, "b": {10: [0.8]}}, metric="auc"))
    assert judge(Claim(says="x", order=["a", "b"]), results, {}).verdict is INCONCLUSIVE
    assert judge(Claim(says="x", order=["a", "b"], p=0.05), results, {}).verdict is UNTESTABLE
    results = read_results(make_run({"a": {10: [0.9, 0.91]}, "b": {10: [0.8, 0.811]}}, metric="auc"))
    assert judge(Claim(says="x", order=["a", "b"]), results, {}).verdict is HOLDS


def test_a_lead_that_no_score_could_have_is_inconclusive(make_run):
    results = read_results(make_run({"a": {10: [0.97] * 3}, "b": {10: [0.965] * 3}}, metric="f1"))
    assert judge(Claim(says="x", order=["a", "b"], margin=0.06), results, {}).verdict is INCONCLUSIVE
    assert judge(Claim(says="x", order=["a", "b"], margin=0.02), results, {}).verdict is FAILS


def test_a_verdict_on_one_variant_says_so(make_run):
    results = read_results(make_run(SCORES, variants=["whole", "holes"]))
    assert (
        "Only the variant holes"
        in judge(Claim(says="x", order=["a", "c"], variant="holes"), results, {}).evidence
    )


def test_gains_are_shares_of_the_error_in_both_runs(make_run):
    runs = {
        "classes": read_results(
            make_run({"a": {1: [0.99] * 2}, "b": {1: [0.98] * 2}}, "classes", metric="auc")
        ),
        "ratings": read_results(
            make_run({"a": {5: [0.9] * 2}, "b": {5: [1.0] * 2}}, "ratings", metric="rmse")
        ),
    }
    finding = judge(Claim(says="x", gain=["a", "b"], exceeds="ratings"), runs["classes"], runs)
    assert finding.verdict is HOLDS and "50.0%" in finding.evidence and "10.0%" in finding.evidence
    assert judge(Claim(says="x", gain=["a", "b"], exceeds="classes"), runs["ratings"], runs).verdict is FAILS


@pytest.mark.parametrize(
    "check",
    [
        {},
        {"order": ["a", "b"], "tied": ["a", "b"]},
        {"order": ["a", "A"]},
        {"order": ["a", "b"], "at_most": 0},
        {"order": ["a", "b"], "slack": 0.1, "p": 0.05},
        {"order": ["a", "b"], "at": {"a": 10}},
        {"value": "a"},
    ],
)
def test_a_claim_needs_one_complete_check(check):
    with pytest.raises(ValidationError):
        Claim(says="x", **check)
