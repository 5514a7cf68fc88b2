import os
import shlex
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from xf2t.config.loader import load_job

ROOT = Path(__file__).parents[2]
OBJECTS = {
    document["kind"]: document
    for file in sorted((ROOT / "infra/kuberay").glob("*.yaml"))
    for document in yaml.safe_load_all(file.read_text())
}
JOBS = {"RayJob": OBJECTS["RayJob"]["spec"], "RayCronJob": OBJECTS["RayCronJob"]["spec"]["jobTemplate"]}
KUBERNETES = "1.33"

each_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


def get_pod_templates(job):
    cluster = job["rayClusterSpec"]
    return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


def forbid_unknown_fields(schema):
    """Kubernetes drops a field that the schema lacks, so a misspelt `authOptions` would pass."""
    if not isinstance(schema, dict):
        return schema
    inner = {
        key: forbid_unknown_fields(schema[key]) for key in ("items", "additionalProperties") if key in schema
    }
    if "properties" in schema:
        fields = {name: forbid_unknown_fields(field) for name, field in schema["properties"].items()}
        inner |= {"properties": fields, "additionalProperties": False}
    return schema | inner


@pytest.mark.parametrize("kind", JOBS)
def test_job_passes_crd(kind):
    if "KUBERAY_CRDS" not in os.environ:
        pytest.skip("KUBERAY_CRDS does not name KubeRay's ray-operator/config/crd/bases")
    crd = yaml.safe_load(Path(os.environ["KUBERAY_CRDS"], f"ray.io_{kind.lower()}s.yaml").read_text())
    versions = {f"{crd['spec']['group']}/{version['name']}": version for version in crd["spec"]["versions"]}
    schema = forbid_unknown_fields(versions[OBJECTS[kind]["apiVersion"]]["schema"]["openAPIV3Schema"])
    jsonschema.Draft4Validator(schema).validate(OBJECTS[kind])


@pytest.mark.parametrize("kind", sorted(OBJECTS.keys() - JOBS.keys()))
def test_other_objects_pass_kubernetes_schemas(kind):
    kubernetes_validate.validate(OBJECTS[kind], KUBERNETES, strict=True)


@each_job
def test_pods_pass_kubernetes_schemas(job):
    for template in get_pod_templates(job):
        kubernetes_validate.validate({"apiVersion": "v1", "kind": "Pod", **template}, KUBERNETES, strict=True)


@each_job
def test_entrypoint_is_valid_job(job):
    python, _, package, command, file, *overrides = shlex.split(job["entrypoint"])
    assert (python, package, command) == ("python", "xf2t", "run")
    assert load_job(ROOT / Path(file).relative_to("/opt/xf2t"), overrides).out.startswith("s3://BUCKET/xf2t/")


@each_job
def test_ray_version_matches_image(job):
    assert f"ray=={job['rayClusterSpec']['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


@each_job
def test_cluster_is_private_and_contains_no_secret(job):
    cluster = job["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not {"enableIngress", "headService"} & cluster["headGroupSpec"].keys()
    assert "runtimeEnvYAML" not in job
    for template in get_pod_templates(job):
        assert "hostNetwork" not in template["spec"]
        for container in template["spec"]["containers"]:
            assert container["securityContext"]["runAsNonRoot"]
            assert {variable["name"] for variable in container.get("env", [])} <= {"XF2T_NODES"}


@each_job
def test_declared_nodes_match_autoscaler_limits(job):
    head, worker = (template["spec"]["containers"][0] for template in get_pod_templates(job))
    [group] = job["rayClusterSpec"]["workerGroupSpecs"]

    def get_node_type(container, count):
        limits = container["resources"]["limits"]
        return {
            "count": count,
            "cpus": int(limits["cpu"]),
            "memory_gb": int(limits["memory"].removesuffix("Gi")),
        }

    assert yaml.safe_load(head["env"][0]["value"]) == [
        get_node_type(head, 1),
        get_node_type(worker, group["maxReplicas"])
        | {"gpus": int(worker["resources"]["limits"]["nvidia.com/gpu"])},
    ]


@each_job
def test_cluster_shuts_down_after_job(job):
    assert job["shutdownAfterJobFinishes"] and job["activeDeadlineSeconds"] < 24 * 3600
    assert {group["minReplicas"] for group in job["rayClusterSpec"]["workerGroupSpecs"]} == {0}


def test_network_policy_admits_only_operator():
    namespaces = {item["metadata"].get("namespace", item["metadata"]["name"]) for item in OBJECTS.values()}
    policy = OBJECTS["NetworkPolicy"]["spec"]
    assert namespaces == {"xf2t"} and policy["podSelector"] == {}
    inside, operator = policy["ingress"]
    assert inside == {"from": [{"podSelector": {}}]}
    [peer] = operator["from"]
    assert peer["namespaceSelector"]["matchLabels"] and [port["port"] for port in operator["ports"]] == [8265]
