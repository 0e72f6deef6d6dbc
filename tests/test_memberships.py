"""A config's membership is permanent, so these hashes never change."""
# ruff: noqa: E501

import hashlib
import json

import pytest

from sep28k.io import settings

MEMBERSHIPS = {
    "fluencybank": "d0135ced77312bb456cdfac142d4df6b83313fc2088fbed4b5c1692c3f81eba9",
    "sep12k": "4dcd8594a91f3e72a548be5ef15006632e724f63df72b39385cbeab38602f973",
    "sep12k_rebuilt": "9dae2b1460314e09dee5fdd8cdaa31c46adae1cdb1b3e17ddfcd838e2f8f46e7",
    "sep28k": "a233617c92ab2d0cd4f7b7420acd247e8105c245c9634e08eaa546335dad93e8",
    "sep28k_cv10": "dc53a452a5973a60d9b83df9136c5cccbedee4f76702d149654622548368d845",
    "sep28k_cv5": "66b19a61047709d6423969e12acfaeb65e604ae48e12aebbe423c78b17bb0a46",
    "sep28k_d": "4a6903dd0dc60c7a73c8711c89efb8e8facfd1131b4ad97899a9365cb9dfff7a",
    "sep28k_d_rebuilt": "81227cf3d7280f5d9267a58f50f47cbf040f4f3e969aef36b7883a76dab3fb39",
    "sep28k_e": "c04b31ae23c0dc0029bca3c58e5932fec8ffb392810e152885530fc995e4282d",
    "sep28k_e_rebuilt": "2d8fbb8f4b9fcd84f2666f02203f601bfbe2ebcf52f1f8d04261af7ec663375c",
    "sep28k_t": "ee1b08610e330187e6fbe687f674b607fb598582f07b61cf82b9459fbcad0191",
    "sep28k_t_rebuilt": "c0af888329184a54afc235655f0b37478e765d18894880a12407f3c03ac3c9f6",
    "sep28k_x": "3b196db772198f3fe7a6d140168ec68841bdeed931f539438d077fd3d0a99ad8",
    "lopo_hestutters": "18c67c470584574c182acdaeccffe3c8f2b96b518643c112d4e6447bfda46044",
    "lopo_hestutters_rebuilt": "158d7fe9d662e288b539adfdb331528f953210eea8e6f5a3c93cc78728b16885",
    "lopo_hvsa": "c64c65ba727c1144f952bb30a51e22186071cad1c6bc6a7bc551ed9365bd23c1",
    "lopo_hvsa_rebuilt": "0d1e63c8dab70c10dd0474598570550390a9901d9e0448ef4cac68d23b270b88",
    "lopo_istuttersowhat": "4070aec0c9fe2f6e6f2b33cad9b34134684fe8a3f07baa96ff464032b69d258c",
    "lopo_istuttersowhat_rebuilt": "8c160e4532e4b0787aa40d21221f77fbff694770975a9f2208c36bd50d221d41",
    "lopo_mystutteringlife": "7464680064d5f7a9aae9bccd2d9b53f44a8b9b0c1b39853a0ca22f4d7c53f681",
    "lopo_mystutteringlife_rebuilt": "4d97b11f7d049deb4ebc3cc3cfcdd41e13a72d694cea0ac621e06f23ecb4a2c0",
    "lopo_strongvoices": "48c81427bd9e1bc0fa75bfed0b516a7f11e41667ec01bfd09a95e5657362c4fb",
    "lopo_strongvoices_rebuilt": "7ce1b0b6fd70540708477f37af4b3889115e0f20ae0b3d39e11725eb1d1635ea",
    "lopo_stutteringiscool": "b8d649babeb929a10cd71df96096e7d34d970b28960562f67da47c98d1f865f1",
    "lopo_stutteringiscool_rebuilt": "2cfa1fab4b9332be48cceb6eb9a85a74e6023870de3340472a0d83b6088e7011",
    "lopo_stuttertalk": "16b19257bad56e64aa5d725a9e76013d82a6a38f15cfc6d4479529eb6e7c98d1",
    "lopo_stuttertalk_rebuilt": "13f9f966ec692fcd991508f5ac3229b6ab44af8a7d1abbd3806bf9d2961d8342",
    "lopo_womenwhostutter": "7655304157ee572c8772112cdc20948ab53aa9567598994ad91bc66663a22636",
    "lopo_womenwhostutter_rebuilt": "4aef7e455863d1973d147f4fa66bbabd3351433b16f29c624661ffa567921830",
}
RECORDS = json.loads((settings.METADATA / "releases.json").read_text())


@pytest.mark.parametrize("version", RECORDS)
def test_every_version_keeps_the_memberships_of_1_0_0(version):
    recorded = RECORDS[version]["configs"]
    assert len(MEMBERSHIPS) == 29
    assert {name: recorded[name]["membership_sha256"] for name in MEMBERSHIPS} == MEMBERSHIPS


def test_fluencybank_split_keeps_its_clips():
    expected_hash = "4d1d101518ce66c3fa799cf2d6a0e5bf147a2f2055d6f50354f784fb3b2da60b"
    for version in set(RECORDS) - {"1.0.0"}:
        assert (
            RECORDS[version]["configs"]["fluencybank_split"]["membership_sha256"] == expected_hash
        )


def test_sep28k_x2_keeps_its_clips():
    expected_hash = "2fd403da915c987eadd63abe1171cabcebfd874a8f4c4d9d0fb7292d32f0b01a"
    for version in set(RECORDS) - {"1.0.0", "1.1.0"}:
        assert RECORDS[version]["configs"]["sep28k_x2"]["membership_sha256"] == expected_hash


@pytest.mark.parametrize(
    ("version", "content"),
    [
        ("1.0.0", "2df964109b72026664780f6a6db55107c2148546f7492964e01f8b29009ce992"),
        ("1.1.0", "e1b404a8f0f399a587e8b2fde6426a9f36748e70a9b61ed66a19b97782eff7c7"),
        ("1.2.0", "02e0f13a88207170c7d67fbea1ebe967918f7d2c3f2e964e5220d9cd89bb4e24"),
    ],
)
def test_a_recorded_version_is_never_rewritten(version, content):
    assert RECORDS[version]["content_sha256"] == content
    assert hashlib.sha256(json.dumps(RECORDS[version]["configs"]).encode()).hexdigest() == content
