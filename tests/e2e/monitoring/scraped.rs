//! Every query of the alerts and the dashboard, put to a real Prometheus that scrapes the sandbox.

use std::{fs, process::Stdio};

use serde_json::{Value, json};
use tokio::process::{Child, Command};
use volwarden_sandbox::{
    AtPath, Error, RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq, eventually, vcenter::Rule,
};

use super::{
    alerts, items,
    promql::{Names, placeholders},
    text,
};
use crate::groups::scene::{CREATE, Scene};

/// A query, and the labels that its legend or its alert's text shows.
type Query<'a> = (String, Vec<&'a str>);

pub fn has_prometheus() -> bool {
    let version = std::process::Command::new("prometheus")
        .arg("--version")
        .output();
    version.is_ok()
}

pub async fn every_query_finds_its_series_in_a_real_prometheus(sandbox: Sandbox) -> Result {
    let objects = monitoring_objects(&sandbox).await?;
    let find = |kind: &str| {
        objects
            .iter()
            .find(|it| it["kind"] == kind)
            .unwrap_or(&Value::Null)
    };
    let rules = &find("PrometheusRule")["spec"];
    let dashboard: Value =
        serde_json::from_str(text(&find("ConfigMap")["data"]["volwarden.json"]))?;
    let targets = targets(&sandbox, &find("ServiceMonitor")["spec"]).await?;
    // Two webhooks, two reconcilers and an agent.
    ensure_eq!(targets.len(), 5);
    let prometheus = Prometheus::start(&sandbox, &targets, rules).await?;
    count_what_is_rare(&sandbox).await?;

    eventually("every target is scraped", || async {
        let up = prometheus.ask("query", &[("query", "up == 1")]).await?;
        ensure_eq!(items(&up["result"]).count(), targets.len());
        Ok(())
    })
    .await?;
    for (query, shown) in queries(rules, &dashboard) {
        eventually(&format!("`{query}` is sound"), || {
            prometheus.check(&query, &shown)
        })
        .await?;
    }
    for (query, shown, complaint) in [
        ("sum(volwarden_leader", "pod", "parse error"),
        ("absent(volwraden_leader == 1)", "pod", "no series"),
        (
            r#"volwarden_stuck_volumes{reason="DiskLots"} > 0"#,
            "pod",
            "no series",
        ),
        (
            "max without (instnace) (volwarden_leader)",
            "pod",
            "no label instnace",
        ),
        ("volwarden_vcenter_up", "vcentre", "no label vcentre"),
        (
            "max by (pod) (volwarden_vcenter_up)",
            "vcenter",
            "drops the label",
        ),
    ] {
        let checked = prometheus.check(query, &[shown]).await;
        let said = checked
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        ensure!(
            said.contains(complaint),
            "of `{query}` the check says {said:?}"
        );
    }

    eventually("the rules run, and tell a fault from health", || async {
        let loaded = prometheus.ask("rules", &[]).await?;
        ensure_eq!(alerts(&loaded).count(), alerts(rules).count());
        for rule in alerts(&loaded) {
            let expected = match text(&rule["name"]) {
                "VolwardenGroupSnapshotUnrecorded" => "firing",
                // These fire on a series' absence.
                "VolwardenNoLeader" | "VolwardenWebhookDown" => "inactive",
                _ => text(&rule["state"]),
            };
            ensure!(
                rule["health"] == "ok" && rule["state"] == expected,
                "{rule}"
            );
        }
        Ok(())
    })
    .await
}

async fn monitoring_objects(sandbox: &Sandbox) -> Result<Vec<Value>> {
    let values = ["serviceMonitor", "prometheusRule", "dashboard"]
        .map(|it| format!("monitoring.{it}.enabled=true"));
    let render = sandbox.helm("template volwarden -n").arg(RELEASE_NAMESPACE);
    let render = render
        .arg(sandbox.chart().display())
        .arg("--set")
        .arg(values.join(","));
    let only =
        ["metrics", "alerts", "dashboard"].map(|it| format!("--show-only=templates/{it}.yaml"));
    let rendered = only
        .iter()
        .fold(render, volwarden_sandbox::Invocation::arg)
        .run()
        .await?;
    serde_saphyr::from_multiple(&rendered).map_err(Error::failed)
}

fn queries<'a>(rules: &'a Value, dashboard: &'a Value) -> impl Iterator<Item = Query<'a>> {
    let of_alerts = alerts(rules).map(|alert| {
        let texts = alert["annotations"].as_object().into_iter().flatten();
        let shown = texts.flat_map(|(_, words)| placeholders(text(words), "$labels."));
        (text(&alert["expr"]).to_owned(), shown.collect())
    });
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    of_alerts.chain(targets.map(|target| {
        let query = text(&target["expr"]).replace("$__rate_interval", "1m");
        (
            query,
            placeholders(text(&target["legendFormat"]), "{{").collect(),
        )
    }))
}

/// What the Prometheus Operator makes of the ServiceMonitor, with the labels that it adds.
async fn targets(sandbox: &Sandbox, monitor: &Value) -> Result<Vec<Value>> {
    let ns = sandbox.in_namespace(RELEASE_NAMESPACE);
    let selects = |selector: &Value, object: &Value| {
        let mut wanted = selector.as_object().into_iter().flatten();
        wanted.all(|(name, value)| object["metadata"]["labels"][name] == *value)
    };
    let (endpoint, pods) = (&monitor["endpoints"][0]["port"], ns.list("Pod").await?);
    let mut targets = Vec::new();
    for service in ns.list("Service").await? {
        let port = items(&service["spec"]["ports"]).find(|port| port["name"] == *endpoint);
        let Some(port) = port.filter(|_| selects(&monitor["selector"]["matchLabels"], &service))
        else {
            continue;
        };
        for pod in pods
            .iter()
            .filter(|pod| selects(&service["spec"]["selector"], pod))
        {
            for container in items(&pod["spec"]["containers"]) {
                let served =
                    items(&container["ports"]).filter(|it| it["name"] == port["targetPort"]);
                let name = &service["metadata"]["name"];
                targets.extend(served.map(|served| json!({
                    "targets": [format!("{}:{}", text(&pod["status"]["podIP"]), served["containerPort"])],
                    "labels": {
                        "job": name, "service": name, "namespace": RELEASE_NAMESPACE, "endpoint": endpoint,
                        "pod": pod["metadata"]["name"], "container": container["name"],
                    },
                })));
            }
        }
    }
    Ok(targets)
}

/// A counter has a series only for what has happened.
async fn count_what_is_rare(sandbox: &Sandbox) -> Result {
    let scene = Scene::new(sandbox, 1).await?;
    let unrecorded = Rule::volume_fault(CREATE, "CnsSnapshotCreatedFault").after();
    scene
        .vcenter()
        .inject(unrecorded.volume(&scene.volumes[0]))
        .await?;
    let group = scene.snapshot(json!({})).await?;
    scene.failed(&group, &["failed to record"]).await?;

    let odd = json!({"parameters": {"speed": "high"}});
    let denied = scene
        .ns
        .patch("VolumeGroupSnapshotClass", scene.ns.name(), &odd)
        .await;
    ensure!(
        denied.is_err(),
        "a class with an unknown parameter was admitted"
    );

    let refusal = Rule::soap_fault("CnsQueryVolume", "NoPermission").forever();
    let refusal = scene.vcenter().inject(refusal).await?;
    sandbox.plugin("sync").refused().await?;
    Ok(refusal.release().await?)
}

struct Prometheus {
    address: String,
    http: reqwest::Client,
    _process: Child,
}

impl Prometheus {
    async fn start(sandbox: &Sandbox, targets: &[Value], rules: &Value) -> Result<Self> {
        let folder = sandbox.dir().join("prometheus");
        fs::create_dir(&folder).at(&folder)?;
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": "volwarden", "static_configs": targets}],
        });
        fs::write(folder.join("config.json"), config.to_string())?;
        fs::write(folder.join("rules.json"), rules.to_string())?;
        let log = sandbox.dir().join("logs/prometheus.log");
        let mut command = Command::new("prometheus");
        command
            .args(["--config.file=config.json", "--storage.tsdb.path=data"])
            .args(["--web.listen-address=127.0.0.1:0", "--log.format=json"])
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).at(&log)?);
        let process = sandbox.spawn(&mut command)?;
        let address = eventually("Prometheus listens", || async {
            let log = fs::read_to_string(&log).at(&log)?;
            let mut lines = log
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let line = lines.find(|line| line["msg"] == "Listening on");
            let address = line.map(|line| text(&line["address"]).to_owned());
            address.ok_or_else(|| Error::Failed(format!("it has logged:\n{log}")))
        });
        Ok(Self {
            address: address.await?,
            http: reqwest::Client::builder().no_proxy().build()?,
            _process: process,
        })
    }

    async fn ask(&self, path: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let url = format!("http://{}/api/v1/{path}", self.address);
        let url = reqwest::Url::parse_with_params(&url, parameters).map_err(Error::failed)?;
        let mut answer: Value = self.http.get(url).send().await?.json().await?;
        ensure!(answer["status"] == "success", "{}", text(&answer["error"]));
        Ok(answer["data"].take())
    }

    /// The query runs, each of its selectors has series, and those have every label that is grouped by or shown.
    async fn check(&self, query: &str, shown: &[&str]) -> Result {
        self.ask("query", &[("query", query)]).await?;
        let names = Names::of(query);
        let mut labels = Vec::new();
        for selector in &names.selectors {
            let found = self.ask("query", &[("query", selector)]).await?;
            ensure!(
                found["result"][0].is_object(),
                "no series matches {selector}"
            );
            labels.extend(items(&found["result"]).map(|series| series["metric"].clone()));
        }
        let grouped = names.groupings.iter().flat_map(|(_, labels)| labels);
        for label in grouped.chain(shown) {
            let exists = labels.iter().any(|series| series[label].is_string());
            ensure!(exists, "its series have no label {label}");
        }
        for label in shown {
            ensure!(
                names.keep(label),
                "it drops the label {label}, which is shown"
            );
        }
        Ok(())
    }
}
