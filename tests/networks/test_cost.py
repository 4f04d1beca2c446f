import pytest

from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.cost import build_weightless, count_parameters, gflops
from nnunet_organbench.networks.table import ARCHITECTURES

CUBE = (3, 3, 3)
HALVE = (2, 2, 2)
AMOS = {
    "3d_fullres": Geometry(
        1, 16, (64, 192, 192), ((1, 1, 1), (1, 2, 2), *[HALVE] * 4), ((1, 3, 3), *[CUBE] * 5)
    ),
    "3d_fullres_iso": Geometry(1, 16, (128, 128, 128), ((1, 1, 1), *[HALVE] * 5), (CUBE,) * 6),
}
# Parameters, GFLOPs without and with deep supervision, and outputs, of the original networks.
PUBLISHED = {
    "plain_unet": (31_124_368, 1263.2, 1264.8, 5),
    "resenc_m": (102_278_544, 2343.9, 2345.5, 5),
    "segresnet": (87_170_976, 1303.1, 1303.8, 4),
    "attention_unet": (30_588_724, 781.9, 781.9, 1),
    "mednext_b": (10_542_192, 335.2, 335.9, 5),
    "unetr": (93_029_840, 352.9, 352.9, 1),
    "swin_unetr": (62_187_394, 1528.4, 1528.4, 1),
    "nnformer": (150_140_232, 848.9, 853.0, 3),
    "umamba_bot": (41_946_768, 2160.6, 2162.2, 5),
    "umamba_enc": (42_690_256, 2261.0, 2262.6, 5),
}


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_default_options_give_the_published_network(key):
    architecture = ARCHITECTURES[key]
    geometry = AMOS[architecture.configuration]

    network = build_weightless(architecture, geometry, architecture.options())

    assert (
        count_parameters(network),
        round(gflops(network, geometry), 1),
        round(gflops(network, geometry, deep_supervision=True), 1),
        len(network.output_scales),
    ) == PUBLISHED[key]
