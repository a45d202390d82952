import subprocess
import sys

import pytest


def in_fresh_python(code: str) -> None:
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "imports",
    [
        "import tokenplan; from tokenplan.plan.pricing import stale_price",
        "from tokenplan.plan.pricing import stale_price; import tokenplan",
        "import tokenplan.plan; from tokenplan.plan import pricing",
    ],
)
def test_plan_is_the_function_and_not_the_folder_in_any_import_order(imports):
    in_fresh_python(f"{imports}\nfrom tokenplan import api, plan\nassert tokenplan.plan is plan is api.plan")
