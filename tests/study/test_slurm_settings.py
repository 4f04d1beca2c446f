"""The options that each kind of job gets from the [slurm] table."""

import pytest

from nnunet_organbench import InputError
from nnunet_organbench.settings import check_settings
from nnunet_organbench.study.slurm_settings import Slurm

JOBS = {
    "plan": {"model": None, "runs_network": False, "gpus": 0},
    "on the CPU": {"model": "unetr", "runs_network": True, "gpus": 0},
    "unetr": {"model": "unetr", "runs_network": True, "gpus": 2},
    "nnformer": {"model": "nnformer", "runs_network": True, "gpus": 2},
}


def options(job, **table):
    return check_settings(Slurm, table, "study.toml").options(**JOBS[job])


def test_options_that_choose_a_gpu_stay_off_the_other_jobs():
    sbatch = {"qos": "long", "constraint": "a100", "gpu_bind": "closest", "--mem-per-gpu": "40G"}

    def kept(job):
        return {"qos", "constraint", "gpu-bind", "mem-per-gpu", "mem", "gres"} & {
            *options(job, sbatch=sbatch)
        }

    assert kept("plan") == {"qos", "mem"}
    assert kept("on the CPU") == {"qos", "mem", "constraint"}
    assert kept("unetr") == {"qos", "constraint", "gpu-bind", "mem-per-gpu", "gres"}


def test_each_kind_of_job_can_have_options_of_its_own():
    table = {
        "sbatch": {"qos": "long"},
        "cpu_sbatch": {"constraint": "cpu", "qos": False},
        "gpu_sbatch": {"gpus_per_node": 2},
    }

    assert options("plan", **table)["constraint"] == "cpu"
    assert {"qos", "gpus-per-node"}.isdisjoint(options("plan", **table))
    assert options("unetr", **table).items() >= {"qos": "long", "gpus-per-node": 2}.items()
    assert "gres" not in options("unetr", **table)


@pytest.mark.parametrize(
    "table", [{"memory_gb": False}, {"sbatch": {"mem": False}}, {"sbatch": {"mem_per_cpu": "4G"}}]
)
def test_mem_can_be_left_out(table):
    assert all("mem" not in options(job, **table) for job in JOBS)


def test_a_models_table_changes_only_what_it_gives_and_only_for_that_model():
    own = {"gpu": "h100", "memory_gb": 96, "sbatch": {"constraint": "hopper"}}
    table = {"partition": "gpu", "cores": 8, "sbatch": {"constraint": "a100", "nice": 0}}
    usual = options("nnformer", **table)

    assert options("nnformer", **table, models={"unetr": own}) == usual
    assert options("unetr", **table, models={"unetr": own}) == usual | {
        "gres": "gpu:h100:2",
        "mem": "96G",
        "constraint": "hopper",
    }
    assert usual.items() >= {"gres": "gpu:2", "cpus-per-task": 8, "nice": 0}.items()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"memory_gb": "64G"}, "memory_gb: give a whole number of GB, or false"),
        ({"memory_gb": True}, "memory_gb: give a whole number of GB, or false"),
        ({"sbatch": {"C": "a100"}}, "'C' is no long option of sbatch"),
        ({"models": {"unetr": {"constraint": "a100"}}}, "unknown key 'constraint'"),
        ({"models": {"unter": {}}}, "unknown model 'unter'. Did you mean 'unetr'"),
    ],
)
def test_a_faulty_table_is_named(table, message):
    with pytest.raises(InputError, match=message):
        check_settings(Slurm, table, "study.toml").check_models(["unetr"])
