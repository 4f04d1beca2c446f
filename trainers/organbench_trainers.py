"""The ten trainers. Checkpoints store these names, so they never change."""

from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.training.trainer import OrganBenchTrainer


class nnUNetTrainerPlainUNet(OrganBenchTrainer):
    """nnU-Net's own U-Net under the shared recipe."""

    architecture = ARCHITECTURES["plain_unet"]


class nnUNetTrainerResEncM(OrganBenchTrainer):
    """nnU-Net's residual encoder U-Net, size M, under the shared recipe."""

    architecture = ARCHITECTURES["resenc_m"]


class nnUNetTrainerSegResNet(OrganBenchTrainer):
    """SegResNet under the shared recipe."""

    architecture = ARCHITECTURES["segresnet"]


class nnUNetTrainerAttentionUNet(OrganBenchTrainer):
    """Attention U-Net under the shared recipe."""

    architecture = ARCHITECTURES["attention_unet"]


class nnUNetTrainerMedNeXtB(OrganBenchTrainer):
    """MedNeXt-B under the shared recipe."""

    architecture = ARCHITECTURES["mednext_b"]


class nnUNetTrainerUNETR(OrganBenchTrainer):
    """UNETR under the shared recipe."""

    architecture = ARCHITECTURES["unetr"]


class nnUNetTrainerSwinUNETR(OrganBenchTrainer):
    """Swin UNETR under the shared recipe."""

    architecture = ARCHITECTURES["swin_unetr"]


class nnUNetTrainerNNFormer(OrganBenchTrainer):
    """nnFormer under the shared recipe."""

    architecture = ARCHITECTURES["nnformer"]


class nnUNetTrainerUMambaBot(OrganBenchTrainer):
    """U-Mamba with one Mamba layer, in the bottleneck, under the shared recipe."""

    architecture = ARCHITECTURES["umamba_bot"]


class nnUNetTrainerUMambaEnc(OrganBenchTrainer):
    """U-Mamba with a Mamba layer after every encoder stage under the shared recipe."""

    architecture = ARCHITECTURES["umamba_enc"]
