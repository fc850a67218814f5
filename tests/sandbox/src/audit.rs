//! Asking for the audit's passes, and reading what they found.

use serde_json::json;
use volwarden_shared::api::{Audit, AuditPass, Finding};

use crate::{Error, Result, Sandbox, eventually, proxy::Write};

impl Sandbox {
    /// Waits for a pass that began after this call. Several callers may share one.
    pub async fn audit(&self) -> Result<AuditPass> {
        let cluster = self.in_namespace("");
        let request = eventually("the Audit takes a request", || async {
            let audit = cluster.get("Audit", Audit::NAME).await?;
            let request = audit["spec"]["request"].as_i64().unwrap_or_default() + 1;
            let version = json!({"resourceVersion": audit["metadata"]["resourceVersion"]});
            let patch = json!({"metadata": version, "spec": {"request": request}});
            cluster.patch("Audit", Audit::NAME, &patch).await?;
            Ok(request)
        });
        let request = request.await?;
        eventually("the audit has run", || async {
            let audit: Audit = serde_json::from_value(cluster.get("Audit", Audit::NAME).await?)?;
            let pass = audit.status.last_pass.filter(|it| it.request >= request);
            pass.ok_or_else(|| Error::failed("it has not"))
        })
        .await
    }

    pub async fn findings(&self) -> Result<Vec<Finding>> {
        let all = self.in_namespace("").list("Finding").await?;
        Ok(serde_json::from_value(all.into())?)
    }
}

impl Write {
    pub fn lists_a_finding(&self) -> bool {
        self.resource == "findings" && self.method == "POST"
    }

    pub fn confirms_a_finding(&self) -> bool {
        self.resource == "findings" && self.body["status"]["confirmed"] == true
    }

    pub fn ends_an_audit(&self) -> bool {
        self.resource == "audits" && self.subresource == "status"
    }
}
