"""What is drained and resumed, against a stand-in for Slurm's commands. The lab runs the real ones."""

import pytest

from fabriclens.collectors.scheduler.nodes import SlurmNodes
from fabriclens.formats.slurm.entries import expand_hosts
from fabriclens.health.draining import Drainer
from fabriclens.health.node_report import NodeReport
from fabriclens.model.answers.nodes import Nodes
from fabriclens.model.times import moment

NOW = 1_780_000_000
LOSS = "link_loss/eth0/in"


class Slurm:
    def __init__(self, **states):
        self.nodes = {f"n{number}": ("idle", "none") for number in range(1, 11)} | states
        self.booted, self.calls, self.after_drain = NOW - 9000, 0, {}

    def run(self, command):
        self.calls += 1
        given = dict(word.split("=", 1) for word in command if "=" in word)
        if command[0] == "sinfo":
            names = expand_hosts(given["--nodes"]) if "--nodes" in given else self.nodes
            return "".join(f"{n}|{s}|{NOW - 600}|{r}\n" for n, (s, r) in self.nodes.items() if n in names)
        if "show" in command:
            return f"NodeName={command[-1]} BootTime={self.booted} SlurmdStartTime=0\n"
        drains = given["State"] == "DRAIN"
        self.nodes[given["NodeName"]] = ("draining", given["Reason"]) if drains else ("idle", "none")
        self.nodes |= self.after_drain
        return ""

    @property
    def drained(self):
        return [name for name, (state, _) in self.nodes.items() if state.startswith("drain")]


def lossy(text="it loses packets", hard=True):
    (chart := NodeReport()).fail("link_loss", "eth0", text, hard=hard, way="in")
    return chart


def act(slurm, charts, only=None, share=0.2, **options):
    nodes = [chart.health(name, []) for name, chart in charts.items()]
    answer = Nodes(
        cluster="c",
        at=moment(NOW),
        window_s=600,
        status="ok",
        nodes=[node for node in nodes if only in (None, node.node)],
        drainable=[node.node for node in nodes if any(problem.hard for problem in node.problems)],
    )
    return [action.text for action in Drainer(SlurmNodes(slurm.run), answer, share).act(**options)]


def ours(check=LOSS):
    return "drained*", f"fabriclens: it was bad [{check}]"


def test_only_a_hard_problem_drains():
    slurm = Slurm()
    charts = {
        "n1": lossy(),
        "n2": lossy(hard=False),
        "n3": NodeReport(missing=["silent"]),
        "n4": NodeReport(links=1),
    }
    assert act(slurm, charts | {"storage1": lossy()}) == ["not drained: Slurm has no such node", "drained"]
    assert (slurm.drained, slurm.nodes["n1"][1]) == (["n1"], f"fabriclens: it loses packets [{LOSS}]")
    assert act(slurm, charts) == ["stays drained"]


@pytest.mark.parametrize("order", [(1, 2, 3, 4, 5), (5, 4, 3, 2, 1)])
def test_nodes_that_each_check_themselves_keep_to_the_share(order):
    slurm, charts = Slurm(n9=ours(), n1=("down*", "Not responding")), {f"n{n}": lossy() for n in range(1, 6)}
    told = {number: act(slurm, charts, only=f"n{number}", share=0.3) for number in order}
    assert slurm.drained == ["n2", "n3", "n9"]
    assert (told[1], told[5]) == (
        ["is down* already, and left so"],
        ["not drained: at most 3 of 10 nodes may be"],
    )


@pytest.mark.parametrize(("share", "drained"), [(0.05, ["n1"]), (0, [])])
def test_a_share_of_less_than_one_node_drains_one(share, drained):
    slurm = Slurm()
    act(slurm, {"n1": lossy(), "n2": lossy()}, share=share)
    assert slurm.drained == drained


def test_a_drain_that_turns_out_to_be_one_too_many_is_undone():
    slurm = Slurm()
    slurm.after_drain = {"n8": ours(), "n9": ours()}
    assert act(slurm, {"n1": lossy()}) == ["not drained: at most 2 of 10 nodes may be"]
    assert slurm.drained == ["n8", "n9"]


@pytest.mark.parametrize("chart", [lossy(), NodeReport(links=1, passed=[LOSS])])
@pytest.mark.parametrize("reason", ["new DIMM [RT-12]", f"fabriclens: it was bad [{LOSS}] - keep out, RMA"])
def test_anothers_drain_is_left_alone(chart, reason):
    slurm = Slurm(n1=("drained", reason))
    act(slurm, {"n1": chart})
    assert slurm.nodes["n1"] == ("drained", reason)


@pytest.mark.parametrize(
    ("chart", "told"),
    [
        (NodeReport(links=1, passed=[LOSS]), "resumed"),
        (
            NodeReport(links=1, passed=["link_loss/eth0/out"]),
            "stays drained until eth0 has carried traffic without loss",
        ),
        (NodeReport(passed=[LOSS], missing=["silent"]), "stays drained while its data is missing"),
        (lossy(hard=False), "stays drained while it is critical"),
    ],
)
def test_a_node_is_resumed_only_once_its_fault_is_ruled_out(chart, told):
    slurm = Slurm(n1=ours())
    assert act(slurm, {"n1": chart}) == [told]
    assert slurm.drained == ["n1"] * (told != "resumed")


def test_a_gpu_fault_holds_until_a_reboot():
    slurm, faulty, quiet = Slurm(), NodeReport(), NodeReport(gpus=8, passed=["gpu_fault"])
    faulty.fail("gpu_fault", "0000:3b:00", "it fell off the bus", hard=True, at=NOW - 100)
    assert act(slurm, {"n1": faulty}) == ["drained"]
    assert act(slurm, {"n1": quiet}) == ["stays drained until it has been rebooted"]
    slurm.booted = NOW - 50
    assert act(slurm, {"n1": NodeReport(links=1)}) == ["stays drained until all its GPUs answer"]
    assert act(slurm, {"n1": quiet}) == ["resumed"]
    assert act(slurm, {"n1": faulty}) == ["not drained: it has been rebooted since"]


def test_the_prolog_of_a_sound_node_never_calls_slurm():
    slurm = Slurm(n1=ours())
    assert (
        act(slurm, {"n1": NodeReport(links=1, passed=[LOSS]), "n2": lossy()}, only="n1", resume=False) == []
    )
    assert slurm.calls == 0


def test_names_stay_text_in_the_reason_and_a_domain_is_dropped():
    slurm = Slurm()
    act(slurm, {"n1.example.org": lossy('a"\nn2|idle|0| [x]' + "y" * 999)})
    assert act(slurm, {"n1.example.org": NodeReport(links=1, passed=[LOSS])}) == ["resumed"]
