"""Compare `organbench predict` with stock nnU-Net, on a real CT and a model fitted to it.

Both of our engines are compared. The model is a narrow U-Net that has seen this CT, so its Dice
shows only that it predicts real anatomy. The variants are resampled, turned or cut from the scan.
"""

import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.orientations import axcodes2ornt
from predict_inputs import (
    ORGANS,
    agreement,
    parser_for,
    real_case,
    run_nnunet,
    run_ours,
    save,
    write_model,
)

from nnunet_organbench import score_arrays


def variants(ct: nib.Nifti1Image) -> dict[str, nib.Nifti1Image]:
    """Return the CT as it is, in thick slices, in other orientations, and smaller than a patch."""
    return {
        "original": ct,
        "thick_12mm": ct.slicer[:, :, ::4],
        "thick_coronal": ct.slicer[:, ::4],
        "LPS": ct.as_reoriented(axcodes2ornt("LPS")),
        "turned": ct.as_reoriented(axcodes2ornt("SLA")),
        "smaller_than_a_patch": ct.slicer[50:100, 20:65, 60:100],
    }


def main() -> None:
    """Run the benchmark."""
    parser = parser_for(__doc__)
    parser.add_argument("--steps", type=int, default=300, help="of training")
    args = parser.parse_args()
    ct, labels = case = real_case(args.data)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        model = write_model(
            root,
            case,
            spacing_mm=(8, 8, 8),
            patch=(24, 24, 32),
            width=8,
            organs=len(ORGANS),
            steps=args.steps,
        )
        for name, image in variants(ct).items():
            save(image, root / f"images/{name}_0000.nii.gz")
        flags = "-i", root / "images", "-m", model, "-f", 0, "-device", args.device
        stock = run_nnunet(*flags, "-o", root / "nnunet")
        print(f"nnUNetv2_predict on {args.device}: {stock}")
        for engine in ("stock", "fast"):
            ours = run_ours(*flags, "-o", root / engine, engine=engine)
            print(f"organbench predict, {engine}: {ours}, {stock.seconds / ours.seconds:.1f}×")
            for name in variants(ct):
                maps = (root / side / f"{name}.nii.gz" for side in (engine, "nnunet"))
                share, count = agreement(*maps)
                print(f"  {name}: {share:.3%} of {count:,} foreground voxels agree")

        predicted = np.asarray(nib.Nifti1Image.from_filename(root / "fast/original.nii.gz").dataobj)
        scores = score_arrays(np.asarray(labels.dataobj), predicted, spacing_mm=(3, 3, 3))
        print("Dice:", dict(zip(ORGANS, scores["dice"].round(2), strict=True)))


if __name__ == "__main__":
    main()
