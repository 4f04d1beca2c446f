"""The loss and the validation counts, against nnU-Net's."""

import pytest
import torch
import torch.distributed as dist
from nnunetv2.training.loss.compound_losses import DC_and_BCE_loss, DC_and_CE_loss
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss, get_tp_fp_fn_tn
from torch.nn.functional import one_hot

from nnunet_organbench.training.emphasis import emphasise
from nnunet_organbench.training.loss import DiceCrossEntropy, confusion
from tests.augmentation.loaders import DEVICE
from tests.augmentation.waiting import never_waiting

CLASSES = 5
LAYOUTS = [torch.contiguous_format, torch.channels_last_3d]


def stock_loss(batch_dice=False, ignore=None, ddp=False):
    dice = {"batch_dice": batch_dice, "smooth": 1e-5, "do_bg": False, "ddp": ddp}
    return DC_and_CE_loss(dice, {}, ignore_label=ignore, dice_class=MemoryEfficientSoftDiceLoss)


def example(ignore=None, layout=torch.contiguous_format, shape=(15, 18, 20), seed=0, device=DEVICE):
    torch.manual_seed(seed)
    logits = 3 * torch.randn(2, CLASSES, *shape)
    target = torch.randint(CLASSES + (ignore is not None), (2, 1, *shape), dtype=torch.int16)
    target[0][target[0] == 2] = 0  # a class that one sample lacks
    return logits.to(device, memory_format=layout), target.to(device)


def value_and_gradient(loss, logits, target):
    logits = logits.detach().requires_grad_()
    value = loss(logits, target)
    return value, *torch.autograd.grad(1024 * value, logits)


def assert_matches(stock, logits, target):
    expected = value_and_gradient(stock, logits, target)
    actual = value_and_gradient(DiceCrossEntropy(stock), logits, target)
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-4)
    return actual


@pytest.mark.parametrize("batch_dice", [False, True])
@pytest.mark.parametrize("ignore", [None, CLASSES])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(15, 18, 20), (16, 16, 32), (2, 3, 3)])
def test_value_and_gradient_are_nnunets(batch_dice, ignore, layout, shape):
    logits, target = example(ignore, layout, shape)

    _, gradient = assert_matches(stock_loss(batch_dice, ignore), logits, target)

    assert gradient.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("batch_dice", [False, True])
@pytest.mark.parametrize("ignore", [None, CLASSES])
def test_organs_weigh_the_same_in_both_losses(batch_dice, ignore):
    weighted = stock_loss(batch_dice, ignore)
    emphasise(weighted, torch.tensor([0.1, 3, 1, 0.5], device=DEVICE))

    assert_matches(weighted, *example(ignore))


def test_an_organ_of_weight_two_counts_as_if_it_were_there_twice():
    logits, target = example()
    regions = torch.cat([target == 1, target > 2], 1)

    def region_loss():
        dice = {"smooth": 1e-5, "do_bg": True, "ddp": False}
        return DC_and_BCE_loss({}, dice)

    weighted = region_loss()
    emphasise(weighted, torch.tensor([2 / 3, 4 / 3], device=DEVICE))

    expected = region_loss()(logits[:, [0, 1, 1]], regions[:, [0, 1, 1]])
    torch.testing.assert_close(weighted(logits[:, :2], regions), expected)


@pytest.mark.parametrize("label", [0, CLASSES])
def test_a_patch_of_background_or_of_ignored_voxels_alone(label):
    logits, target = example()

    assert_matches(stock_loss(ignore=CLASSES), logits, target.fill_(label))


def test_confident_mistakes_stay_finite():
    logits, target = example()

    assert assert_matches(stock_loss(), 100 * logits, target)[0].isfinite()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_logits_are_summed_in_float32(dtype):
    logits, target = example(layout=torch.channels_last_3d)
    logits = logits.to(dtype)
    expected = value_and_gradient(stock_loss(), logits.float(), target)

    with torch.autocast(DEVICE.type, dtype):
        value, gradient = value_and_gradient(DiceCrossEntropy(stock_loss()), logits, target)

    torch.testing.assert_close((value, gradient), (expected[0], expected[1].to(dtype)))


def test_less_is_kept_for_the_backward_pass():
    def kept(loss):
        sizes = {}

        def note(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss(logits.requires_grad_(), target)
        return sum(sizes.values())

    logits, target = example()

    assert kept(DiceCrossEntropy(stock_loss())) < kept(stock_loss()) / 2


@pytest.mark.parametrize("ignore", [None, CLASSES])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_validation_counts_are_nnunets(ignore, layout):
    logits, target = example(ignore, layout)
    logits = logits.round()  # so that classes tie
    chosen = one_hot(logits.argmax(1), CLASSES).movedim(-1, 1).float()
    mask = target != CLASSES
    expected = get_tp_fp_fn_tn(chosen, target * mask, (0, 2, 3, 4), mask)[:3]

    assert torch.equal(confusion(logits, target, ignore), torch.stack(expected))


def test_neither_waits_for_the_device():
    device = DEVICE if DEVICE.type == "cuda" else torch.device("meta")
    logits, target = example(CLASSES, device=device)

    with never_waiting(device):
        _, gradient = value_and_gradient(
            DiceCrossEntropy(stock_loss(True, CLASSES)), logits, target
        )
        counts = confusion(logits, target, CLASSES)

    assert (gradient.shape, counts.shape) == (logits.shape, (3, CLASSES))


def check_across_ranks():
    """For `test_distributed`, whose processes are already there."""
    for ignore in (None, CLASSES):
        logits, target = example(ignore, seed=dist.get_rank(), device="cpu")
        together, _ = assert_matches(stock_loss(True, ignore, ddp=True), logits, target)
        assert together != stock_loss(True, ignore)(logits, target)
