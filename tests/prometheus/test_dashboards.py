"""The dashboards against Grafana's own schema, and the files around them against each other."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator
from prometheus.servers import HERE

from support.processes import ROOT, require_program, run
from tooltrace.grafana._dashboards import dashboards

FOLDER = ROOT / "grafana"
SHIPPED = {path.name: json.loads(path.read_text()) for path in (FOLDER / "dashboards").iterdir()}
each_dashboard = pytest.mark.parametrize("dashboard", SHIPPED.values(), ids=SHIPPED)


@pytest.fixture(scope="module")
def schema():
    """Needs `npm install --prefix tests/prometheus/schema`."""
    generator = require_program(str(HERE / "schema/node_modules/.bin/ts-json-schema-generator"))
    flags = ("--path=types.ts", "--type=Parts", "--expose=none", "--no-type-check", "--no-top-ref")
    return json.loads(run(generator, *flags, cwd=HERE / "schema").stdout)["properties"]


def faults(schema, dashboard):
    """Check the dashboard, then what its type leaves open: panels' options and overrides."""
    parts = [(schema["dashboard"], dashboard)]
    field = schema["dashboard"]["properties"]["panels"]["items"]["anyOf"][0]["properties"]
    field = field["fieldConfig"]["properties"]["defaults"]
    for panel in dashboard["panels"]:
        config = panel["fieldConfig"]
        own = {"options": panel["options"]}
        if "custom" in config["defaults"]:
            own["custom"] = config["defaults"]["custom"]
        parts.append((schema["panels"] | {"required": []}, {panel["type"]: own}))
        for override in config["overrides"]:
            parts.append((field, {given["id"]: given["value"] for given in override["properties"]}))
    return [
        f"{error.json_path}: {error.message[-200:]}"
        for part, value in parts
        for error in Draft7Validator(part).iter_errors(value)
    ]


@each_dashboard
def test_it_fits_grafanas_schema(schema, dashboard):
    assert faults(schema, dashboard) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"graphTooltip": 1', '"graphToolTip": 1'),
        ('"schemaVersion": 39', '"schemaVersion": "39"'),
        ('"type": "query"', '"type": "querry"'),
        ('"type": "timeseries"', '"type": "timeserie"'),
        ('"w": 3', '"width": 3'),
        ('"mode": "absolute"', '"mode": "exact"'),
        ('"colorMode": "value"', '"colorMode": "colour"'),
        ('"showHeader": true', '"showHeader": "yes"'),
        ('"drawStyle": "line"', '"drawStyle": "curve"'),
        ('"id": "unit"', '"id": "units"'),
    ],
)
def test_the_schema_check_catches_a_planted_error(schema, right, wrong):
    text = json.dumps(SHIPPED["overview.json"])
    assert right in text
    assert faults(schema, json.loads(text.replace(right, wrong, 1)))


def test_the_json_files_are_up_to_date():
    """`python -m tooltrace.grafana._dashboards` rewrites them."""
    assert dashboards() == SHIPPED


@each_dashboard
def test_every_panel_has_a_description_a_unit_and_the_chosen_data_source(dashboard):
    for panel in dashboard["panels"]:
        assert panel["description"]
        assert '"unit"' in json.dumps(panel["fieldConfig"])
        assert panel["datasource"]["uid"] == "${datasource}"
        assert all("$service" in target["expr"] for target in panel["targets"])


@each_dashboard
def test_links_lead_to_the_other_dashboard_and_set_its_variables(dashboard):
    (other,) = [other for other in SHIPPED.values() if other is not dashboard]
    variables = {variable["name"] for variable in other["templating"]["list"]}
    urls = re.findall(r'"url": "(.+?)"', json.dumps(dashboard))
    assert urls
    for url in urls:
        assert url.startswith(f"/d/{other['uid']}?")
        assert set(re.findall(r"(?:var-|\$\{)([a-z]+)[=:]", url)) <= variables


def test_compose_listens_on_loopback_only_and_has_no_password_of_its_own():
    services = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]
    flags = {
        name: dict(flag.split("=") for flag in services[name]["command"])
        for name in ("prometheus", "alertmanager")
    }
    grafana = services["grafana"]["environment"]
    assert all(given["--web.listen-address"].startswith("127.0.0.1:") for given in flags.values())
    assert flags["alertmanager"]["--cluster.listen-address"] == ""
    assert grafana["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert grafana["GF_SECURITY_ADMIN_PASSWORD"].startswith("${GRAFANA_PASSWORD:?")
    assert {service["network_mode"] for service in services.values()} == {"host"}


def test_grafana_is_pointed_at_this_prometheus_and_these_dashboards():
    def load(name):
        return yaml.safe_load((FOLDER / name).read_text())

    services = load("compose.yaml")["services"]
    mounts = dict(v.split(":")[:2] for service in services.values() for v in service["volumes"])
    (source,) = load("provisioning/datasources/tooltrace.yml")["datasources"]
    (provider,) = load("provisioning/dashboards/tooltrace.yml")["providers"]
    address = source["url"].removeprefix("http://")
    assert all((FOLDER / path).exists() for path in mounts if path.startswith("./"))
    assert mounts["./dashboards"] == provider["options"]["path"]
    assert f"--web.listen-address={address}" in services["prometheus"]["command"]
    assert source["jsonData"]["timeInterval"] == load("prometheus.yml")["global"]["scrape_interval"]
