//! Asks the storage policy service.

use crate::client::Client;
use crate::error::Result;
use crate::fault::Fault;
use crate::ids::MoRef;
use crate::soap::{Effect, Request, Service, Xml};

const CHECK: &str = "PbmCheckCompatibility";

impl Client {
    /// Why a datastore does not satisfy a storage policy. Empty if it does.
    pub async fn policy_objections(
        &self,
        policy_id: &str,
        datastore_url: &str,
    ) -> Result<Vec<String>> {
        let ask = async |method, this: &MoRef, arguments| {
            let request = Request::new(Service::Policy, Effect::Read, method, this, arguments);
            self.call(request).await
        };
        let datastore = self.datastore_at(datastore_url).await?.moref;
        let service = MoRef::new("PbmServiceInstance", "ServiceInstance");
        let content = ask("PbmRetrieveServiceContent", &service, Xml::new()).await?;
        let content = content.element().require("returnval")?;
        let solver = (content.reference("placementSolver"))
            .ok_or_else(|| content.lacks("placementSolver"))?;

        let hub = Xml::new()
            .text("hubType", &datastore.kind)
            .text("hubId", &datastore.id);
        let arguments = Xml::new()
            .nest("hubsToSearch", hub)
            .nest("profile", Xml::new().text("uniqueId", policy_id));
        let reply = ask(CHECK, &solver, arguments).await?;
        let errors = reply.element().require("returnval")?.children("error");
        Ok(errors
            .map(|error| Fault::from_localized(CHECK, error).describe())
            .collect())
    }
}
