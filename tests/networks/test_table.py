import json
import subprocess
import sys
from pathlib import Path

import pytest

from nnunet_organbench.errors import InputError
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.settings import check_settings
from tests.networks.small import small_options


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_options_survive_being_stored_as_json(key):
    options = small_options(key)

    assert ARCHITECTURES[key].options(**json.loads(json.dumps(options.model_dump()))) == options


@pytest.mark.parametrize(
    ("key", "table", "message"),
    [
        ("plain_unet", {"base_feature": 8}, "Did you mean 'base_features'"),
        ("plain_unet", {"base_features": 0}, "base_features: .* greater than or equal to 1"),
        ("plain_unet", {"base_features": True}, "base_features: .* integer"),
        ("plain_unet", {"max_features": 16}, "max_features = 16 is below base_features = 32"),
        ("resenc_m", {"blocks_per_stage": []}, "blocks_per_stage: .* at least 1"),
        ("segresnet", {"norm": "group"}, "norm: .*'batch' or 'instance'"),
        ("attention_unet", {"base_features": 1}, "base_features: .* greater than or equal to 2"),
        ("attention_unet", {"stages": 1}, "stages: .* greater than or equal to 2"),
        ("attention_unet", {"stages": 9}, "stages: .* less than or equal to 8"),
        ("mednext_b", {"kernel_size": 4}, "kernel_size: .*3, 5 or 7"),
        ("unetr", {"hidden_size": 100}, "100 channels, which its 12 heads"),
        ("swin_unetr", {"feature_size": 16}, "feature_size: .* multiple of 12"),
        ("swin_unetr", {"num_heads": [3, 6, 12, 25]}, "384 channels, which its 25 heads"),
        ("swin_unetr", {"depths": [2, 2]}, "depths: .* at least 4"),
        ("nnformer", {"embed_dim": 32}, "32 channels, which its 6 heads"),
        ("nnformer", {"drop_path_rate": 1}, "drop_path_rate: .* less than 1"),
    ],
)
def test_a_bad_option_is_named_in_one_line(key, table, message):
    with pytest.raises(InputError, match=f"^my.toml: .*{message}.*\\Z"):
        check_settings(ARCHITECTURES[key].options, table, "my.toml")


def test_importing_the_table_loads_no_network_library():
    script = "import sys, nnunet_organbench.networks.table; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"monai", "timm", "dynamic_network_architectures", "nnunetv2"} & set(loaded)


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_the_manual_lists_every_option_with_its_default(key):
    manual = (Path(__file__).parents[2] / "docs" / "architectures.md").read_text(encoding="utf-8")
    rows = [row for row in manual.splitlines() if row.startswith("|") and f"`{key}`" in row]

    for name, default in ARCHITECTURES[key].options().model_dump().items():
        assert any(f"`{name} = {json.dumps(default)}`" in row for row in rows), name
