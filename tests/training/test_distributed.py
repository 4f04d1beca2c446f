"""Two ranks, as with `-num_gpus 2`, but on the CPU."""

import signal

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from nnunet_organbench.training.record import read_record
from tests.tiny import DATASET, make_trainer, replan
from tests.training.test_loss import check_across_ranks

FOLD = f"nnUNet_results/{DATASET}/nnUNetTrainerUNETR__nnUNetPlans__3d_fullres_iso/fold_0"


def make_rank():
    """Stock nnU-Net places its ranks on CUDA, so the wrapping is done here instead."""
    trainer = make_trainer("nnUNetTrainerUNETR", "3d_fullres_iso")
    trainer.device, trainer.grad_scaler, trainer.is_ddp = torch.device("cpu"), None, False
    trainer.initialize()
    trainer.is_ddp = True
    trainer._set_batch_size_and_oversample()
    trainer.network = DistributedDataParallel(trainer.network)
    return trainer


def train_rank(rank, root):
    dist.init_process_group("gloo", f"file://{root}/store", rank=rank, world_size=2)
    check_across_ranks()
    trainer = make_rank()
    if rank == 1:
        trainer.optimizer.register_step_post_hook(lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        trainer.run_training()
    trainer = make_rank()
    trainer._resuming = True
    trainer.load_checkpoint(str(root / FOLD / "checkpoint_latest.pth"))
    trainer.run_training()
    dist.destroy_process_group()


def test_a_signal_to_one_rank_stops_both_and_training_resumes(planned, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    replan(planned, epochs=1, iterations_per_epoch=3)

    torch.multiprocessing.spawn(train_rank, (planned,), nprocs=2)

    record = read_record(planned / FOLD)
    assert (record.epochs_done, record.conditions["foreground oversampling"]) == (1, 0.33)
    assert (
        torch.load(planned / FOLD / "checkpoint_final.pth", weights_only=False)["current_epoch"]
        == 1
    )
