"""The one table of architectures. A network's module is imported only when it is built."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from nnunet_organbench.engine.trials import Blueprint
from nnunet_organbench.errors import InputError
from nnunet_organbench.networks import options as tables
from nnunet_organbench.networks.patches import PatchRule
from nnunet_organbench.settings import Settings

if TYPE_CHECKING:  # Reading a study file or its status needs no torch.
    from nnunet_organbench.networks.base import Geometry, Precision, SegmentationNetwork

    Builder = Callable[[Geometry, Any], SegmentationNetwork]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """One contender of the benchmark.

    Attributes:
        label: Its name in reports and messages.
        network: Called with the geometry and the options; usually the network's class.
        configuration: `3d_fullres` for a network that follows the planned strides and kernels,
            `3d_fullres_iso` for one of fixed topology, which needs an isotropic grid.
        options: The model of its `[networks.KEY]` table.
        patch_rule: Given the geometry and the options, says which patches it can take.
        float16_safe: False if it must run in float32 under `mixed` precision.
        has_scan: Whether it has Mamba layers, whose scan is a fast part of its own.
        key, trainer: For the ten, the short name in settings files and the trainer's name.
            Anyone else's architecture goes by the name of the trainer that holds it.
    """

    label: str
    network: Builder
    configuration: str = "3d_fullres"
    options: type[Settings] = tables.NoOptions
    patch_rule: Callable[[Geometry, Any], PatchRule] | None = None
    float16_safe: bool = True
    has_scan: bool = False
    key: str = ""
    trainer: str = ""

    def check_patch(self, geometry: Geometry, options: Settings) -> None:
        """Raise `InputError` if the network cannot take the patch. Nothing is built."""
        if len(geometry.patch_size) != 3:
            raise InputError(
                f"{self.label} is a 3-D network and cannot take the patch "
                f"{list(geometry.patch_size)}. Use the configuration {self.configuration}."
            )
        if self.patch_rule is not None:
            self.patch_rule(geometry, options).check(self.label, geometry.patch_size)

    def build(
        self, geometry: Geometry, options: Settings, precision: Precision = "mixed"
    ) -> SegmentationNetwork:
        """Check the patch and return a newly initialised network, with all its heads."""
        self.check_patch(geometry, options)
        network = self.network(geometry, options)
        network.precision = "fp32" if precision == "mixed" and not self.float16_safe else precision
        network.blueprint = self.blueprint(options, precision)
        return network

    def blueprint(self, options: Settings, precision: Precision) -> Blueprint | None:
        """Describe one of the ten to the self-check. Any other network has no fast parts."""
        published = ARCHITECTURES.get(self.key)
        if published is None or published.network is not self.network:
            return None
        return Blueprint(self.key, options.model_dump(mode="json"), precision, self.has_scan)


def planned_strides(geometry: Geometry, options: Settings) -> PatchRule:
    """The patch rule of a U-Net that follows the plans' strides."""
    if len(geometry.strides) < 2:
        raise InputError(
            f"A patch of {list(geometry.patch_size)} was planned with one stage, and a U-Net "
            "needs two. Plan again with a patch_size of at least [8, 8, 8]."
        )
    return PatchRule(geometry.reductions[-1])


def _halved(times: int) -> PatchRule:
    return PatchRule((2**times,) * 3)


def _lazy(name: str) -> Builder:
    """The builder `module:Class` of this package."""
    return lambda geometry, options: resolve_name(f"{__package__}.{name}")(geometry, options)


_PUBLISHED = (
    Architecture(
        key="plain_unet",
        label="nnU-Net",
        trainer="nnUNetTrainerPlainUNet",
        network=_lazy("unet:PlainUNet"),
        options=tables.WidthOptions,
        patch_rule=planned_strides,
    ),
    Architecture(
        key="resenc_m",
        label="ResEnc M",
        trainer="nnUNetTrainerResEncM",
        network=_lazy("unet:ResEncUNet"),
        options=tables.ResEncOptions,
        patch_rule=planned_strides,
    ),
    Architecture(
        key="segresnet",
        label="SegResNet",
        trainer="nnUNetTrainerSegResNet",
        network=_lazy("segresnet:SegResNet"),
        configuration="3d_fullres_iso",
        options=tables.SegResNetOptions,
        patch_rule=lambda _, options: _halved(len(options.blocks_down) - 1),
    ),
    Architecture(
        key="attention_unet",
        label="Attention U-Net",
        trainer="nnUNetTrainerAttentionUNet",
        network=_lazy("attention_unet:AttentionUNet"),
        configuration="3d_fullres_iso",
        options=tables.AttentionUNetOptions,
        patch_rule=lambda _, options: _halved(options.stages - 1),
    ),
    Architecture(
        key="mednext_b",
        label="MedNeXt-B",
        trainer="nnUNetTrainerMedNeXtB",
        network=_lazy("mednext:MedNeXtB"),
        configuration="3d_fullres_iso",
        options=tables.MedNeXtOptions,
        patch_rule=lambda *_: _halved(4),
    ),
    Architecture(
        key="unetr",
        label="UNETR",
        trainer="nnUNetTrainerUNETR",
        network=_lazy("unetr:UNETR"),
        configuration="3d_fullres_iso",
        options=tables.UNETROptions,
        patch_rule=lambda *_: PatchRule((16, 16, 16), normalises_bottleneck=False),
    ),
    Architecture(
        key="swin_unetr",
        label="Swin UNETR",
        trainer="nnUNetTrainerSwinUNETR",
        network=_lazy("swin_unetr:SwinUNETR"),
        configuration="3d_fullres_iso",
        options=tables.SwinUNETROptions,
        patch_rule=lambda *_: _halved(5),
    ),
    Architecture(
        key="nnformer",
        label="nnFormer",
        trainer="nnUNetTrainerNNFormer",
        network=_lazy("nnformer:NNFormer"),
        configuration="3d_fullres_iso",
        options=tables.NNFormerOptions,
        patch_rule=lambda *_: PatchRule((16, 32, 32), normalises_bottleneck=False),
    ),
    Architecture(
        key="umamba_bot",
        label="U-Mamba Bot",
        trainer="nnUNetTrainerUMambaBot",
        network=_lazy("umamba:UMambaBot"),
        options=tables.UMambaOptions,
        patch_rule=planned_strides,
        float16_safe=False,
        has_scan=True,
    ),
    Architecture(
        key="umamba_enc",
        label="U-Mamba Enc",
        trainer="nnUNetTrainerUMambaEnc",
        network=_lazy("umamba:UMambaEnc"),
        options=tables.UMambaOptions,
        patch_rule=planned_strides,
        float16_safe=False,
        has_scan=True,
    ),
)

ARCHITECTURES: dict[str, Architecture] = {entry.key: entry for entry in _PUBLISHED}
