"""nnU-Net's preprocessor on the fast resampler. The plans go on naming the stock functions."""

from collections.abc import Callable
from typing import Any

import blosc2
import numpy as np
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import comp_blosc2_params, nnUNetDatasetBlosc2
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_organbench.resampling.resampler import planned_resampler


class _FastConfiguration(ConfigurationManager):
    @property
    def resampling_fn_data(self) -> Callable[..., np.ndarray]:
        return planned_resampler(self.configuration, "data") or super().resampling_fn_data

    @property
    def resampling_fn_seg(self) -> Callable[..., np.ndarray]:
        return planned_resampler(self.configuration, "seg") or super().resampling_fn_seg


class FastPreprocessor(DefaultPreprocessor):
    """Gives the arrays and properties that `DefaultPreprocessor` gives."""

    def run_case_npy(
        self,
        data: np.ndarray,
        seg: np.ndarray | None,
        properties: dict[str, Any],
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        dataset_json: dict[str, Any],
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        fast = _FastConfiguration(configuration_manager.configuration)
        # Readers give labels as floats, which are slower to search and sort.
        seg = None if seg is None else seg.astype(np.int16)
        return super().run_case_npy(data, seg, properties, plans_manager, fast, dataset_json)

    def run_case_save(
        self,
        output_filename_truncated: str,
        image_files: list[str],
        seg_file: str,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        dataset_json: dict[str, Any],
    ) -> None:
        """Compress with LZ4. nnU-Net's LZ4HC takes longer than all the rest, to save little."""
        data, seg, properties = self.run_case(
            image_files, seg_file, plans_manager, configuration_manager, dataset_json
        )
        arrays = data.astype(np.float32, copy=False), seg.astype(np.int16, copy=False)
        patch = tuple(configuration_manager.patch_size)
        (blocks, chunks), (blocks_seg, chunks_seg) = (
            comp_blosc2_params(array.shape, patch, array.itemsize) for array in arrays
        )
        nnUNetDatasetBlosc2.save_case(
            *arrays,
            properties,
            output_filename_truncated,
            chunks=chunks,
            blocks=blocks,
            chunks_seg=chunks_seg,
            blocks_seg=blocks_seg,
            codec=blosc2.Codec.LZ4,
        )

    @staticmethod
    def _sample_foreground_locations(seg: np.ndarray, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        """Draw the same voxels from the flat array, where each has one coordinate and not four."""
        drawn = DefaultPreprocessor._sample_foreground_locations(seg.ravel(), *args, **kwargs)
        return {
            label: np.stack(np.unravel_index(flat[:, 0], seg.shape), axis=1) if len(flat) else flat
            for label, flat in drawn.items()
        }


def planned_preprocessor(configuration: ConfigurationManager) -> DefaultPreprocessor:
    """Return the preprocessor that the plans name, or ours in place of the default one."""
    if configuration.preprocessor_name == DefaultPreprocessor.__name__:
        return FastPreprocessor(verbose=False)
    return configuration.preprocessor_class(verbose=False)
