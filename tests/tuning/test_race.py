from benchgrid.core.serving import Deployment
from benchgrid.serving.kept_folder import NotServedError
from benchgrid.tuning.race import Contender, race
from benchgrid.tuning.tried import Tried, still_valid
from simulated_server import CELL, SimulatedServer

LENGTHS = range(10, 200)


def contender(ms_for, limit_ms=100, replicas=1):
    server = SimulatedServer(Deployment(1, replicas), lambda own: ms_for(own) / 1000, LENGTHS)
    return Contender(server, limit_ms, [1, 2, 4, 8, 16], [0, 5])


def by_tokens(ms):
    return lambda own: ms * len(own) * max(own)


def test_the_quickest_survive_and_the_slowest_take_the_fewest_turns():
    contenders = [contender(by_tokens(0.05 * 1.2**place)) for place in range(8)]
    assert race(contenders[::-1]) == contenders[:3]
    assert contenders[-1].server.sent < contenders[3].server.sent < contenders[0].server.sent


def test_batches_are_taken_only_where_they_pay():
    padded, launch_bound = contender(by_tokens(0.05)), contender(lambda own: 5 + 0.1 * len(own))
    assert race([padded, launch_bound]) == [launch_bound, padded]
    assert (padded.deployment.max_batch, launch_bound.deployment.max_batch) == (1, 16)


def test_more_slow_replicas_win_only_where_the_limit_allows_them():
    for limit_ms, replicas in ((30, 1), (500, 2)):
        one, two = contender(by_tokens(0.1), limit_ms), contender(by_tokens(0.16), limit_ms, 2)
        assert race([one, two])[0].deployment.replicas == replicas


def test_where_none_meets_the_limit_the_nearest_leads():
    far, near = contender(by_tokens(1), 10), contender(by_tokens(0.5), 10)
    assert race([far, near])[0] is near and "even with hardly any load" in far.score.behind(near.score)


def test_one_that_fails_costs_only_itself():
    def fail(own):
        raise NotServedError("its answer is off")

    sound, wrong = contender(by_tokens(0.1)), contender(fail)
    assert race([wrong, sound]) == [sound] and wrong.failure == "its answer is off"


def test_a_race_of_slow_models_keeps_near_its_seconds():
    contenders = [contender(lambda own, ms=ms: ms * len(own), None) for ms in range(1000, 1800, 100)]
    assert race(contenders, 600)[0] is contenders[0]
    assert sum(each.server.sent / each.capacity for each in contenders) < 900


def test_a_later_call_tries_again_what_failed_and_what_lost_to_a_cell_that_is_gone():
    winner, loser, crashed, wrong = (CELL._replace(backend=each) for each in "abcd")
    earlier = [
        Tried(winner, "1", deployments=[Deployment()]),
        Tried(loser, "1", "slower", has_lost=True),
        Tried(crashed, "1", "crash", is_settled=False),
        Tried(wrong, "1", "inaccurate"),
    ]
    assert list(still_valid(earlier, {each.cell: "1" for each in earlier})) == [winner, loser, wrong]
    assert list(still_valid(earlier, {each.cell: "1" for each in earlier[1:]})) == [wrong]
