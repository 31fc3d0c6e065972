"""`ray start` for a further node on loopback, which Ray's command alone refuses to start.

Only that command's own check is lifted. The rest of Ray keeps to loopback.
"""

from types import SimpleNamespace

from ray.scripts import scripts

if __name__ == "__main__":
    lifted = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
    scripts.ray_constants = SimpleNamespace(**lifted)
    scripts.main()
