"""Two ranks, as with `-num_gpus 2`, but on the CPU."""

import multiprocessing
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.engine.trials import Verdict
from nnunet_organbench.training.feeding import Feed
from nnunet_organbench.training.record import read_record
from tests.tiny import DATASET, make_trainer, replan
from tests.training.test_loss import check_across_ranks

FOLD = f"nnUNet_results/{DATASET}/nnUNetTrainerUNETR__nnUNetPlans__3d_fullres_iso/fold_0"


def make_rank():
    """Stock nnU-Net places its ranks on CUDA, so the wrapping is done here instead."""
    trainer = make_trainer("nnUNetTrainerUNETR", "3d_fullres_iso")
    trainer.device, trainer.grad_scaler, trainer.is_ddp = torch.device("cpu"), None, False
    trainer.feed = Feed(trainer.device)
    trainer.initialize()
    trainer.is_ddp = True
    trainer._set_batch_size_and_oversample()
    trainer.network = DistributedDataParallel(trainer.network)
    return trainer


def train_rank(rank, root):
    dist.init_process_group("gloo", f"file://{root}/store", rank=rank, world_size=2)
    check_across_ranks()
    os.environ["ORGANBENCH_CACHE"] = str(root / f"node-{rank}")
    refused = (Part.DATA, Part.WINDOW) if rank == 0 else (Part.DATA, Part.BFLOAT16, Part.STEPS)
    Checker._ask = lambda _, trial: Verdict("planted" if trial.part in refused else None)
    trainer = make_rank()
    assert trainer.engine == trainer.prediction_engine == Engine.of(Part.LAYERS)

    def stop(*_):  # as a cluster does, which signals the workers too
        workers = multiprocessing.active_children()
        assert len(workers) == 2
        for process in (*(worker.pid for worker in workers), os.getpid()):
            os.kill(process, signal.SIGTERM)
        time.sleep(0.5)
        assert all(worker.is_alive() for worker in workers)

    if rank == 1:
        trainer.optimizer.register_step_post_hook(stop)
    with pytest.raises(SystemExit, match="143"):
        trainer.run_training()
    os.environ.update(ORGANBENCH_ENGINE="fast", nnUNet_n_proc_DA="0")
    trainer = make_rank()
    trainer._resuming = True
    trainer.load_checkpoint(str(root / FOLD / "checkpoint_latest.pth"))
    trainer.run_training()
    dist.destroy_process_group()


def test_ranks_agree_on_their_engine_stop_together_and_resume(planned, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    monkeypatch.delenv("ORGANBENCH_ENGINE")
    replan(planned, epochs=1, iterations_per_epoch=3)

    torch.multiprocessing.spawn(train_rank, (planned,), nprocs=2)

    record = read_record(planned / FOLD)
    assert (record.epochs_done, record.conditions["foreground oversampling"]) == (1, 0.33)
    assert (
        torch.load(planned / FOLD / "checkpoint_final.pth", weights_only=False)["current_epoch"]
        == 1
    )
