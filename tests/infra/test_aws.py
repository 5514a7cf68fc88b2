"""infra/aws.yaml is deployed on moto's server, and Ray's own launcher then works through cluster.yaml."""

import re
import shlex
from pathlib import Path

import boto3
import cfnlint.api
import pytest
import yaml
from cfnlint.decode import cfn_yaml
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CLUSTER, STACK = (ROOT / "cluster.yaml").read_text(), (ROOT / "infra/aws.yaml").read_text()
REGION = yaml.safe_load(CLUSTER)["provider"]["region"]
OFFICE = "203.0.113.7/32"


def prepare_cluster_config(text=CLUSTER):
    return prepare_config(yaml.safe_load(text))


def create_client(service):
    return boto3.Session().client(service, REGION)


@pytest.fixture
def account(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # The launcher saves an SSH key there.
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)


@pytest.fixture
def launched_nodes(account):
    """One node of each type, as `ray up` and the autoscaler start them."""
    [vpc] = create_client("ec2").describe_vpcs()["Vpcs"]
    values = {"Bucket": "corpus", "Vpc": vpc["VpcId"], "SshFrom": OFFICE}
    parameters = [{"ParameterKey": key, "ParameterValue": value} for key, value in values.items()]
    stacks = create_client("cloudformation")
    stacks.create_stack(
        StackName="xf2t", TemplateBody=STACK, Parameters=parameters, Capabilities=["CAPABILITY_NAMED_IAM"]
    )
    outputs = {o["OutputKey"]: o["OutputValue"] for o in stacks.describe_stacks()["Stacks"][0]["Outputs"]}
    config = prepare_cluster_config(CLUSTER.replace("SECURITY_GROUP", outputs["SecurityGroup"]))
    config = AWSNodeProvider.bootstrap_config(config)
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    return {
        name: provider.create_node(kind["node_config"], {}, 1).popitem()[1]
        for name, kind in config["available_node_types"].items()
    }


def test_cluster_file_passes_ray_schema():
    validate_config(prepare_cluster_config())


def test_stack_passes_cloudformation_schema():
    assert cfnlint.api.lint(STACK) == []


def test_launched_nodes_are_firewalled_and_have_separate_roles(launched_nodes):
    for name, node in launched_nodes.items():
        [group] = [group["GroupId"] for group in node.security_groups]
        rules = create_client("ec2").describe_security_groups(GroupIds=[group])["SecurityGroups"][0][
            "IpPermissions"
        ]
        assert [(r["ToPort"], source["CidrIp"]) for r in rules for source in r["IpRanges"]] == [(22, OFFICE)]
        assert [peer["GroupId"] for rule in rules for peer in rule["UserIdGroupPairs"]] == [group]
        assert node.iam_instance_profile["Arn"].endswith("/xf2t-head" if name == "head" else "/xf2t-worker")
        assert node.metadata_options["HttpTokens"] == "required"
        assert (node.instance_lifecycle == "spot") == (name == "gpu_spot")
    assert not [
        role for role in create_client("iam").list_roles()["Roles"] if role["RoleName"].startswith("ray-")
    ]


def test_launcher_fails_without_security_group(account, capsys):
    with pytest.raises(AssertionError):
        AWSNodeProvider.bootstrap_config(prepare_cluster_config())
    assert "Failed to detect a security group" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "is_accepted"), [(OFFICE, True), ("0.0.0.0/0", False), ("0.0.0.0/1", False)]
)
def test_stack_rejects_ssh_from_any_address(source, is_accepted):
    parameter = cfn_yaml.loads(STACK)["Parameters"]["SshFrom"]
    assert "Default" not in parameter
    assert bool(re.fullmatch(parameter["AllowedPattern"], source)) == is_accepted


def test_workers_can_only_use_their_prefix_and_pull_image():
    resources = cfn_yaml.loads(STACK)["Resources"]
    worker = resources["WorkerRole"]["Properties"]
    assert "Policies" not in worker
    grants = {
        action: statement["Resource"]
        for policy in worker["ManagedPolicyArns"]
        for statement in resources[policy["Ref"]]["Properties"]["PolicyDocument"]["Statement"]
        for action in statement["Action"]
    }
    assert all(re.fullmatch(r"s3:\w+|ecr:(Batch)?Get\w+", action) for action in grants)
    assert [action for action, resource in grants.items() if resource == "*"] == ["ecr:GetAuthorizationToken"]
    assert grants["s3:DeleteObject"] == {"Fn::Sub": "arn:aws:s3:::${Bucket}/${Prefix}/*"}


def test_ray_starts_with_token_and_private_dashboard():
    config = prepare_cluster_config()
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1].split()
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


def test_workers_scale_from_zero_and_match_declared_nodes(account):
    config = AWSNodeProvider.fillout_available_node_types_resources(prepare_cluster_config())
    workers = config["available_node_types"]
    head = workers.pop("head")["resources"]
    [size] = {(kind["resources"]["CPU"], kind["resources"]["GPU"]) for kind in workers.values()}
    max_workers = sum(kind["max_workers"] for kind in workers.values())
    assert "GPU" not in head and {kind["min_workers"] for kind in workers.values()} == {0}
    assert max_workers == config["max_workers"]

    name, _, nodes = shlex.split(config["head_start_ray_commands"][-1])[0].partition("=")
    assert (name, yaml.safe_load(nodes)) == (
        "XF2T_NODES",
        [
            {"count": 1, "cpus": head["CPU"], "memory_gb": 4 * head["CPU"]},
            {"count": max_workers, "cpus": size[0], "gpus": size[1], "memory_gb": 4 * size[0]},
        ],
    )


def test_no_file_contains_secret():
    secret = re.compile(
        r"AKIA|ASIA|aws_credentials|SECRET_ACCESS|PRIVATE KEY|RAY_AUTH_TOKEN=|--password |[0-9a-f]{32}"
    )
    files = [ROOT / "cluster.yaml", ROOT / "infra/Dockerfile", *(ROOT / "infra").rglob("*.yaml")]
    assert [file.name for file in files if secret.search(file.read_text())] == []
