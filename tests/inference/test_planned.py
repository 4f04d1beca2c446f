"""Our own trainers and plans: prediction, final validation and the efficiency table."""

import pandas as pd
import pytest
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2

from nnunet_organbench import InputError, predict, profile
from nnunet_organbench.analysis.side_tables import read_costs
from nnunet_organbench.cli.main import main
from nnunet_organbench.inference.cases import predict_cases
from tests.inference.models import CPU, agreement, labels_of, stock_predict
from tests.tiny import DATASET, make_trainer


def test_a_trainers_checkpoint_and_its_live_network_give_nnunets_labels(planned):
    trainer = make_trainer()
    trainer.run_training()
    trainer.set_deep_supervision_enabled(False)
    images, name = planned / "nnUNet_raw" / DATASET / "imagesTr", "synthetic_000"
    for other in sorted(images.iterdir())[1:]:
        other.unlink()
    image, *_, properties = nnUNetDatasetBlosc2(trainer.preprocessed_dataset_folder)[name]

    [from_files] = predict(images, planned / "files", trainer.output_folder_base, device="cpu")
    [live] = predict_cases(
        trainer.bare_network,
        trainer.plans_manager,
        trainer.configuration_manager,
        trainer.dataset_json,
        trainer.inference_allowed_mirroring_axes,
        CPU,
        [(image, properties, planned / "live" / name)],
    )

    stock = stock_predict(images, planned / "stock", trainer.output_folder_base) / live.name
    assert agreement(labels_of(live), labels_of(from_files)) == 1
    assert agreement(labels_of(live), labels_of(stock)) > 0.98


def test_the_default_table_is_for_the_published_set_up():
    table = profile(["plain_unet", "nnUNetTrainerSegResNet"], repeats=0).set_index("model")

    assert table["parameters"].to_dict() == {"nnU-Net": 31_124_368, "SegResNet": 87_170_976}
    assert table["gflops"].round().tolist() == [1263, 1303]
    assert table["volume"].tolist() == ["104×512×512", "213×358×358"]
    assert table["seconds"].isna().all()


def test_the_report_reads_a_data_sets_timed_table(planned, capsys):
    out = planned / "costs.csv"

    assert main(f"profile plain_unet -d 901 -device cpu --repeats 1 -o {out}".split()) == 0

    costs = read_costs(out, ["nnU-Net"])
    assert list(costs) == ["parameters", "gflops", "seconds", "device"]
    assert costs.loc["nnU-Net", "parameters"] < 100_000
    assert costs.loc["nnU-Net", "device"] in capsys.readouterr().out
    assert pd.read_csv(out)["patch"].tolist() == ["16×24×32"]


def test_a_mistyped_architecture_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'swin_unetr'"):
        profile("swin-unetr", repeats=0)
