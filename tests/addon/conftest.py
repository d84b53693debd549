import os

import pytest

from blender_envs import BLENDERS, UnavailableError, blender_python, build_zip

collect_ignore = ["in_blender"]  # these run inside each Blender


@pytest.fixture(scope="session", params=BLENDERS)
def blender(request):
    try:
        return blender_python(request.param)
    except UnavailableError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def addon_zip(tmp_path_factory):
    return build_zip(tmp_path_factory.mktemp("dist"))
