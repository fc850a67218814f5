//! Sends a case's write as its caller, and reads what admission said.

use http::{Method, Request, header};
use serde_json::{Value, json};
use volwarden_sandbox::{Error, Result, Sandbox, USERS, ensure};

use super::table::{Caller, Case, Table};

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    /// The object as it was or would be stored, or else a Status.
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn passed(&self) -> bool {
        self.code < 300
    }

    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    /// A line for each violation.
    pub fn denials(&self) -> Vec<&str> {
        let denial = self
            .message()
            .split_once(".volwarden.io\" denied the request: ");
        denial.map_or_else(Vec::new, |(_, lines)| lines.lines().collect())
    }

    /// Whether it passed, or was refused by the CRD's own rules in a case that expects as much.
    pub fn got_past_admission(&self, case: &Case) -> bool {
        self.passed() || self.was_refused_by_the_crd(case)
    }

    pub fn was_refused_by_the_crd(&self, case: &Case) -> bool {
        case.crd_may_refuse && self.code == 422 && self.message().contains("immutable")
    }
}

pub async fn dry_run(sandbox: &Sandbox, case: &Case) -> Result<Reply> {
    send(sandbox, case, "?dryRun=All").await
}

pub async fn write(sandbox: &Sandbox, case: &Case) -> Result<Reply> {
    send(sandbox, case, "").await
}

async fn send(sandbox: &Sandbox, case: &Case, query: &str) -> Result<Reply> {
    let name = case.object["metadata"]["name"].as_str().unwrap_or_default();
    let (method, path, content, body) = match (&case.target, case.merge_patch()) {
        (None, _) => (Method::POST, String::new(), "json", case.object.to_string()),
        (_, None) => (Method::DELETE, format!("/{name}"), "json", String::new()),
        (_, Some(patch)) => {
            let status = if case.status.is_some() { "/status" } else { "" };
            (
                Method::PATCH,
                format!("/{name}{status}"),
                "merge-patch+json",
                patch.to_string(),
            )
        }
    };
    let request = Request::builder()
        .method(method)
        .uri(format!("{}{path}{query}", collection(case)))
        .header(header::CONTENT_TYPE, format!("application/{content}"))
        .header("Impersonate-User", case.caller.name());
    // A client for each caller would cost a handshake for each of some thousand requests.
    let groups = case.caller.groups().iter().chain([&USERS]);
    let request = groups.fold(request, |request, group| {
        request.header("Impersonate-Group", *group)
    });
    let request = case.caller.node().iter().fold(request, |request, node| {
        request.header(
            "Impersonate-Extra-authentication.kubernetes.io%2Fnode-name",
            *node,
        )
    });
    let request = request
        .body(body.into_bytes().into())
        .map_err(Error::failed)?;
    let (head, body) = sandbox.client().send(request).await?.into_parts();
    let warnings = head.headers.get_all(header::WARNING).iter();
    let warnings = warnings.filter_map(|warning| warning.to_str().ok()?.strip_prefix("299 - \""));
    Ok(Reply {
        code: head.status.as_u16(),
        warnings: warnings.map(str::to_owned).collect(),
        body: serde_json::from_slice(&body.collect_bytes().await?)?,
    })
}

fn collection(case: &Case) -> String {
    let root = match case.group_version() {
        ("", version) => format!("/api/{version}"),
        (group, version) => format!("/apis/{group}/{version}"),
    };
    let kind = case.object["kind"]
        .as_str()
        .unwrap_or_default()
        .to_lowercase();
    let plural = if kind.ends_with('s') {
        kind + "es"
    } else {
        kind + "s"
    };
    match case.object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    }
}

/// The table at the cluster's best version of the group snapshot API, with its world in place.
pub async fn planted_table(sandbox: &Sandbox) -> Result<Table> {
    let groups = sandbox.client().list_api_groups().await?.groups;
    let group = groups
        .into_iter()
        .find(|group| group.name == "groupsnapshot.storage.k8s.io");
    let best = group
        .and_then(|group| group.preferred_version)
        .unwrap_or_default();
    plant(sandbox, &Table::at(&best.version).world).await?;
    let db = sandbox
        .in_namespace("shop")
        .get("VirtualMachine", "db")
        .await?;
    let uid = db["metadata"]["uid"].as_str().unwrap_or_default();
    Ok(Table::with_uid(&best.version, uid))
}

/// Stores the objects that are not there yet, as the reconciler, whom no hook sees.
pub async fn plant(sandbox: &Sandbox, objects: &[Value]) -> Result {
    for object in objects {
        let create = Case {
            caller: Caller::Reconciler,
            object: object.clone(),
            ..Case::default()
        };
        let update = Case {
            target: Some(String::new()),
            ..create.clone()
        };
        let status = object.get("status").filter(|status| **status != json!({}));
        let set_status = status.map(|status| Case {
            status: Some(status.clone()),
            ..update.clone()
        });
        let delete = object["metadata"].get("deletionTimestamp").map(|_| update);
        for step in [Some(create), set_status, delete].iter().flatten() {
            let reply = write(sandbox, step).await?;
            if reply.code == 409 {
                break;
            }
            ensure!(reply.passed(), "cannot plant {object}: {}", reply.message());
        }
    }
    Ok(())
}
