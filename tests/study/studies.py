from nnunet_organbench.datasets.synthetic import write_cases


def write_study(root, top='models = ["plain_unet"]', tables="", runs=1):
    """Write a study of the planned data set, with a small external set."""
    names = [f"new_{number}" for number in range(3)]
    folders = root / "held out/images", root / "held out/labels"
    write_cases(*folders, names, spacing_mm=(12.0, 12.0, 12.0), orientation="PSR", seed=1)
    path = root / "study.toml"
    path.write_text(
        f'dataset = 901\noverrides = "tiny.toml"\n{top}\n'
        '[external]\nimages = "held out/images"\nlabels = "held out/labels"\n'
        f'[execution]\ndevice = "cpu"\nruns_at_once = {runs}\n{tables}'
    )
    return path
