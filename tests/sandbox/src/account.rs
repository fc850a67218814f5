//! A person with limited rights, whose requests a test can watch and hold.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Invocation, Namespace, Result, ensure_eq, eventually, proxy::Write};

/// Uses the plugin in one namespace, through [the proxy](crate::Sandbox::proxy).
pub struct Account {
    namespace: Namespace,
    /// What the proxy gives as the Pod of its writes.
    caller: String,
    kubeconfig: PathBuf,
}

impl Namespace {
    /// An account with these RBAC rules in this namespace, and those in the whole cluster.
    pub async fn account(&self, name: &str, here: Value, everywhere: Value) -> Result<Account> {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let caller = format!("{}-{name}", self.name());
        let metadata = json!({"name": caller});
        self.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
            .await?;
        for (kind, rules) in [("Role", here), ("ClusterRole", everywhere)] {
            let role =
                json!({"apiVersion": RBAC, "kind": kind, "metadata": metadata, "rules": rules});
            let binding = json!({
                "apiVersion": RBAC, "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": caller},
                "subjects": [{"kind": "ServiceAccount", "namespace": self.name(), "name": caller}],
            });
            self.apply(&[role, binding]).await?;
            if let Some(rule) = rules.get(0) {
                eventually("RBAC has seen the role", || self.allows(&caller, rule)).await?;
            }
        }
        let sandbox = self.sandbox();
        let (access, server) = (sandbox.access(), sandbox.proxy().server_for(&caller));
        let token = access.token(self.name(), &caller, Value::Null).await?;
        let kubeconfig = access.kubeconfig(&server, &token, self.name());
        Ok(Account {
            namespace: self.clone(),
            kubeconfig: (sandbox.folder()).write(&format!("{caller}.kubeconfig"), &kubeconfig)?,
            caller,
        })
    }

    async fn allows(&self, account: &str, rule: &Value) -> Result {
        let spec = json!({
            "user": format!("system:serviceaccount:{}:{account}", self.name()),
            "resourceAttributes": {
                "namespace": self.name(), "group": rule["apiGroups"][0],
                "resource": rule["resources"][0], "verb": rule["verbs"][0],
            },
        });
        let (api, kind) = ("authorization.k8s.io/v1", "SubjectAccessReview");
        let review = json!({"apiVersion": api, "kind": kind, "metadata": {}, "spec": spec});
        ensure_eq!(self.create(&review).await?["status"]["allowed"], true);
        Ok(())
    }
}

impl Account {
    /// `kubectl volwarden`.
    pub fn plugin(&self, line: &str) -> Invocation {
        let plugin = self.namespace.plugin(line);
        plugin.env("KUBECONFIG", self.kubeconfig.display())
    }

    /// Matches its writes, for the proxy's rules.
    pub fn is_writer(&self) -> impl Fn(&Write) -> bool + Send + use<> {
        let caller = self.caller.clone();
        move |write| write.pod == caller
    }

    pub fn writes(&self) -> Vec<Write> {
        let all = self.namespace.sandbox().proxy().writes();
        all.into_iter().filter(self.is_writer()).collect()
    }
}
