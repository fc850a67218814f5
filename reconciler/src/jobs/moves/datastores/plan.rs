//! Sets and clears this cluster's own mark, and no other. Pure.

use std::time::Duration;

use volwarden_shared::api::{Contents, Datastore, Suspension};
use volwarden_shared::markers::moves::SUSPENDED;
use volwarden_shared::{Mode, Verb, Write};

use crate::runner::{Call, Chain, Effect, Next, Plan};
use crate::volume::{Action, Outcome};

/// Nothing announces that somebody has cleared the mark in vCenter.
const CHECKED_EVERY: Duration = Duration::from_mins(5);

pub struct World {
    pub mode: Mode,
    pub object: Datastore,
    /// Whether another object for the same datastore asks for the mark.
    pub has_suspended_twin: bool,
    /// `None` if the datastore is gone, and its marks with it.
    pub site: Result<Option<Site>, String>,
    pub called: Option<Outcome>,
    /// If a listing was due.
    pub contents: Option<Contents>,
}

pub struct Site {
    pub host: String,
    /// The custom attribute that is this cluster's.
    pub own_mark: String,
    pub marks: Vec<String>,
}

pub fn plan(world: &World) -> Plan<bool> {
    let (object, meta) = (&world.object, &world.object.metadata);
    let is_wanted = object.is_to_be_suspended();
    let mark = |is_held| {
        let patch = meta.patch().finalizer(SUSPENDED, is_held).if_needed();
        patch.map(|it| Effect::from(Write::mark::<Datastore>(&it)))
    };
    let mut seen = object.status.suspension.clone().unwrap_or_default();
    seen.error = match &world.site {
        Err(cause) => cause.clone(),
        Ok(None) => {
            seen = Suspension::default();
            let gone = is_wanted.then(|| "no vCenter shows the datastore".to_owned());
            gone.unwrap_or_default()
        }
        Ok(Some(site)) => {
            seen.marked = site.marks.contains(&site.own_mark);
            seen.other_marks.clone_from(&site.marks);
            seen.other_marks.retain(|it| *it != site.own_mark);
            match &world.called {
                _ if seen.marked == is_wanted || !is_wanted && world.has_suspended_twin => {
                    String::new()
                }
                _ if world.mode == Mode::Observe => {
                    "Volwarden only observes; set the chart value mode to enforce".to_owned()
                }
                Some(Err(failure)) => failure.to_string(),
                Some(Ok(_)) => "vCenter took the call, and does not show the change".to_owned(),
                None => {
                    let call = Call::MarkSuspension {
                        datastore_url: object.spec.url.clone(),
                        field: site.own_mark.clone(),
                        is_set: is_wanted,
                    };
                    let effects = mark(true)
                        .into_iter()
                        .chain([Effect::Call(site.host.clone(), call)]);
                    let chain = Chain::new(None, Action::MarkSuspension, effects);
                    return Plan::in_order([chain], Next::Again, true);
                }
            }
        }
    };
    let next = match (seen.error.is_empty(), is_wanted) {
        (false, _) => Next::Backoff,
        (true, true) => Next::After(CHECKED_EVERY),
        (true, false) => Next::Rest,
    };
    let is_held = match (seen.error.is_empty(), seen.marked) {
        (true, _) => is_wanted,
        // A call whose reply was lost may yet set the mark.
        (false, marked) => marked || meta.has_finalizer(SUSPENDED),
    };
    let effects = report(world, &seen)
        .map(Effect::from)
        .into_iter()
        .chain(mark(is_held));
    let effects: Vec<_> = effects.collect();
    let chain = (!effects.is_empty()).then(|| Chain::new(None, Action::Report, effects));
    Plan::in_order(chain, next, false)
}

/// The rest of the status is the audit's.
fn report(world: &World, suspension: &Suspension) -> Option<Write> {
    let (object, old) = (&world.object, &world.object.status);
    let kept = old
        .contents
        .as_ref()
        .filter(|_| object.spec.list_contents != 0);
    let new = (Some(suspension), world.contents.as_ref().or(kept));
    let patch = serde_json::json!({"status": {"suspension": new.0, "contents": new.1}});
    (new != (old.suspension.as_ref(), old.contents.as_ref()))
        .then(|| Write::if_unchanged::<Datastore>(&object.metadata, Verb::Patch(patch)))
}
