//! Reads a datastore's marks and, on request, its contents.

use volwarden_shared::api::{Contents, Datastore};
use volwarden_shared::{Key, ObjectError};

use super::contents;
use super::plan::{Site, World, plan};
use crate::cluster::Watched;
use crate::context::Context;
use crate::jobs::moves::observe::NodeVms;
use crate::runner::{Job, Next, Plan};
use crate::vcenters::Vcenter;
use crate::volume::{Failure, Guard, Outcome};

pub struct Datastores {
    pub context: Context,
    pub objects: Watched<Datastore>,
    pub nodes: NodeVms,
}

impl Job for Datastores {
    const NAME: &'static str = "datastores";
    type Key = String;
    /// How this turn's call ended.
    type Memory = Option<Outcome>;
    type World = Option<World>;
    /// Whether the plan sends the call.
    type Note = bool;
    type Error = ObjectError;

    async fn observe(
        &self,
        name: &String,
        called: &mut Option<Outcome>,
        _: &mut Guard,
    ) -> Result<Option<World>, ObjectError> {
        let Some(object) = self.objects.live.get(&Key::cluster(name)).await? else {
            return Ok(None);
        };
        let (url, request) = (&object.spec.url, object.spec.list_contents);
        let found = self.context.vcenters.find_datastore(url).await;
        let found = found.map_err(|error| error.summary());
        let listed = object.status.contents.as_ref().map(|it| it.request);
        let mut contents = None;
        if request != 0 && listed != Some(request) {
            let listed_at = self.context.now();
            let listing = match &found {
                Ok(Some((vcenter, name))) => {
                    contents::list(&self.context, &self.nodes, vcenter, url, name).await
                }
                Ok(None) => contents::unread(format!("no vCenter shows a datastore at {url}")),
                Err(cause) => contents::unread(cause.clone()),
            };
            contents = Some(Contents {
                request,
                listed_at,
                ..listing
            });
        }
        let site = match found {
            Ok(Some((vcenter, _))) => site(&vcenter, url).await.map(Some),
            other => other.map(|_| None),
        };
        let is_twin = |it: &Datastore| it.spec.url == *url && it.metadata.name != *name;
        let twins = self.objects.cache.all();
        let has_suspended_twin = (twins.iter()).any(|it| is_twin(it) && it.is_to_be_suspended());
        Ok(Some(World {
            mode: self.context.mode,
            called: called.clone(),
            has_suspended_twin,
            object,
            site,
            contents,
        }))
    }

    fn plan(world: &Option<World>) -> Plan<bool> {
        (world.as_ref()).map_or_else(|| Plan::in_order([], Next::Rest, false), plan)
    }

    fn remember(
        &self,
        plan: &Plan<bool>,
        outcomes: &[Outcome],
        called: &mut Option<Outcome>,
    ) -> Result<Next, ObjectError> {
        Ok(match outcomes.first() {
            Some(Err(Failure::Overtaken)) => Next::Again,
            Some(outcome) if plan.note => {
                *called = Some(outcome.clone());
                Next::Again
            }
            Some(Err(_)) => Next::Backoff,
            _ => plan.next,
        })
    }
}

async fn site(vcenter: &Vcenter, url: &str) -> Result<Site, String> {
    let marks = vcenter.reads.suspension_marks(url).await;
    Ok(Site {
        host: vcenter.host.clone(),
        own_mark: format!("volwarden.io/suspended-by/{}", vcenter.cluster.id),
        marks: marks.map_err(|error| error.summary())?,
    })
}
