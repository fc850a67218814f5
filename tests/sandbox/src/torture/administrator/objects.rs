//! What a tired administrator does to a VM and to everything around one of its claims.

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Value, json};
use volwarden_shared::markers;

use super::{Context, attempt::attempt, copies, remedies};
use crate::{
    Result, ensure, eventually,
    fixtures::Manifest,
    stand_ins::json::Json,
    tenant::{
        Action, Consent, Outcome, Tenant,
        manifests::{ATTACHMENT, CLAIM, PV, RECORD, SNAPSHOT, VM, named},
    },
    torture::{context::weighted, users::VMS},
    vcenter::found,
};

const MOST_IN_A_ROW: usize = 3;
const OPERATOR_FINALIZER: &str = "vmoperator.vmware.com/virtualmachine";

#[derive(Clone, Copy, Debug)]
enum Blunder {
    /// `kubectl replace` with the manifest as it was written.
    Replace,
    /// Writes an old backup over the object.
    Reapply,
    ForceFinalizers,
    Delete,
    /// Deletes it, and forces its finalizers off.
    ForceAway,
    /// Forces it away, and applies a backup, which may be old.
    Restore,
    CopyElsewhere,
    DeleteOrphaning,
    Abandon,
    GiveUpDisks,
    DestroyInVCenter,
}

const BLUNDERS: [(usize, (Blunder, &str)); 27] = [
    (12, (Blunder::Replace, VM)),
    (4, (Blunder::Replace, CLAIM)),
    (3, (Blunder::Replace, PV)),
    (3, (Blunder::Replace, ATTACHMENT)),
    (3, (Blunder::Replace, RECORD)),
    (3, (Blunder::Reapply, VM)),
    (3, (Blunder::Reapply, CLAIM)),
    (2, (Blunder::Reapply, PV)),
    (2, (Blunder::Reapply, ATTACHMENT)),
    (2, (Blunder::Reapply, RECORD)),
    (3, (Blunder::ForceFinalizers, VM)),
    (3, (Blunder::ForceFinalizers, CLAIM)),
    (2, (Blunder::ForceAway, VM)),
    (2, (Blunder::ForceAway, SNAPSHOT)),
    (3, (Blunder::ForceAway, ATTACHMENT)),
    (6, (Blunder::ForceAway, RECORD)),
    (2, (Blunder::Delete, ATTACHMENT)),
    (2, (Blunder::Delete, RECORD)),
    (8, (Blunder::Restore, RECORD)),
    (2, (Blunder::CopyElsewhere, VM)),
    (3, (Blunder::CopyElsewhere, CLAIM)),
    (1, (Blunder::CopyElsewhere, ATTACHMENT)),
    (2, (Blunder::CopyElsewhere, RECORD)),
    (3, (Blunder::DeleteOrphaning, VM)),
    (1, (Blunder::Abandon, CLAIM)),
    (2, (Blunder::GiveUpDisks, VM)),
    (1, (Blunder::DestroyInVCenter, VM)),
];

pub(super) struct Editor<'a> {
    context: &'a Context<'a>,
    random: Rng,
    /// An earlier version of each object, by [`title`].
    backups: HashMap<String, Value>,
}

impl<'a> Editor<'a> {
    pub fn new(context: &'a Context<'a>, random: Rng) -> Self {
        let backups = HashMap::new();
        Self {
            context,
            random,
            backups,
        }
    }

    /// A few blunders in a row around one VM, often followed at once by its deletion.
    pub async fn edit(&mut self) -> Result {
        let (context, count) = (self.context, self.context.tenants.len());
        let _open = context.maintenance.read().await;
        let here = self.random.usize(..count);
        let elsewhere = (here + self.random.usize(1..count)) % count;
        let mut tenant = context.tenants[here].lock().await;
        let subjects = self.subjects(&tenant).await?;
        for _ in 0..self.random.usize(1..=MOST_IN_A_ROW) {
            let Some(&(blunder, kind)) = weighted(&BLUNDERS, &mut self.random) else {
                continue;
            };
            if let Some(object) = subjects.get(kind) {
                self.commit(blunder, object, &mut tenant, elsewhere).await?;
            }
        }
        if let Some(vm) = subjects.get(VM).filter(|_| self.random.usize(..3) == 0) {
            self.delete(&tenant, vm, "background").await?;
        }
        for object in subjects.into_values() {
            if self.random.bool() || !self.backups.contains_key(&title(&object)) {
                self.backups.insert(title(&object), object);
            }
        }
        Ok(())
    }

    /// A claim and the objects around it, by kind. A disk that is out of CNS has most to lose, so it is mostly one of those.
    async fn subjects(&mut self, tenant: &Tenant) -> Result<HashMap<&'static str, Value>> {
        let manifests = tenant.manifests().await?;
        let any = self.random.usize(..5) == 0;
        let claims = manifests.claims.items().iter();
        let claims = claims.filter(|claim| any || claim.has_finalizer(markers::claim::FINALIZER));
        let Some(claim) = self.random.choice(claims.collect::<Vec<_>>()) else {
            return Ok(HashMap::new());
        };
        let record = (tenant.volume_of(claim.name()).ok()).and_then(|id| manifests.record_of(id));
        let status = record.map_or(&Value::Null, |record| &record["status"]);
        let holder = [&status["vmName"], &status["retainedBy"]["vmName"]]
            .into_iter()
            .find_map(|name| named(&manifests.vms, name.text()));
        let vm = holder.or_else(|| self.random.choice(manifests.vms.items()));
        let name = vm.map_or("", Json::name);
        let mut snapshots = manifests.snapshots.items().iter();
        let pv = (tenant.namespace()).get(PV, claim["spec"]["volumeName"].text());
        let pv = pv.await.ok();
        let subjects = [
            (CLAIM, Some(claim)),
            (PV, pv.as_ref()),
            (RECORD, record),
            (VM, vm),
            (ATTACHMENT, named(&manifests.attachments, name)),
            (SNAPSHOT, snapshots.find(|it| it["spec"]["vmName"] == name)),
        ];
        // The items of a built-in list do not say what they are.
        let subjects = subjects.into_iter().filter_map(|(kind, object)| {
            let version = object?["apiVersion"].as_str().unwrap_or("v1");
            let types = json!({"apiVersion": version, "kind": kind});
            Some((kind, object?.clone().with(types)))
        });
        Ok(subjects.collect())
    }

    async fn commit(
        &mut self,
        blunder: Blunder,
        object: &Value,
        tenant: &mut Tenant,
        elsewhere: usize,
    ) -> Result {
        let old = self.backups.get(&title(object)).unwrap_or(object);
        let old = copies::outdated(old, object);
        let strips = matches!(
            blunder,
            Blunder::Replace | Blunder::Reapply | Blunder::ForceFinalizers
        );
        let claim = match object["kind"].text() {
            CLAIM => Some(object.name()),
            PV => object["spec"]["claimRef"]["name"].as_str(),
            RECORD => object["spec"]["pvcName"].as_str(),
            _ => None,
        };
        match (object["kind"].text(), claim) {
            (CLAIM, Some(claim)) if strips => tenant.unguard(claim),
            (PV, Some(claim)) if strips => tenant.overwrote_pv(claim),
            _ => {}
        }
        if let (Blunder::Reapply | Blunder::Restore, Some(claim)) = (blunder, claim) {
            tenant.restore(claim);
        }
        match blunder {
            Blunder::Replace => {
                let manifest = copies::as_written(object);
                self.write("replace", "as it was written", manifest).await
            }
            Blunder::Reapply => {
                // To apply a claim or a PV that has just gone would make a new one.
                let applies = object["apiVersion"] != "v1" && self.random.bool();
                let verb = if applies { "apply" } else { "replace" };
                self.write(verb, "from an old backup", old).await
            }
            Blunder::ForceFinalizers => self.force_finalizers(tenant, object).await,
            Blunder::Delete => self.delete(tenant, object, "background").await,
            Blunder::DeleteOrphaning => self.delete(tenant, object, "orphan").await,
            Blunder::ForceAway => self.force_away(tenant, object).await,
            Blunder::Restore => {
                self.force_away(tenant, object).await?;
                if self.random.bool() {
                    return self.write("apply", "from an old backup", old).await;
                }
                self.write("apply", "from a backup", copies::backup(object))
                    .await
            }
            Blunder::CopyElsewhere => self.copy(object, elsewhere).await,
            Blunder::Abandon => remedies::abandon(self.context, tenant, object.name()).await,
            Blunder::GiveUpDisks => self.give_up_disks(tenant, object).await,
            Blunder::DestroyInVCenter => self.destroy(tenant, object).await,
        }
    }

    async fn write(&self, verb: &str, how: &str, manifest: Value) -> Result {
        let what = format!("{verb} {} {how}", title(&manifest));
        let command = (self.context.sandbox).kubectl(&format!("{verb} --validate=false -f -"));
        (attempt(self.context, &what, command.manifests(&[manifest])).await).map(drop)
    }

    async fn delete(&self, tenant: &Tenant, object: &Value, cascade: &str) -> Result {
        let (kind, name) = (object["kind"].text(), object.name());
        let line = format!("delete {kind} {name} --wait=false --cascade={cascade}");
        let what = format!("delete {} --cascade={cascade}", title(object));
        (attempt(self.context, &what, tenant.namespace().kubectl(&line)).await).map(drop)
    }

    async fn force_finalizers(&self, tenant: &Tenant, object: &Value) -> Result {
        let (kind, name) = (object["kind"].text(), object.name());
        let patch = json!({"metadata": {"finalizers": null}});
        let line = format!("patch {kind} {name} --type=merge -p '{patch}'");
        let what = format!("force the finalizers off {}", title(object));
        (attempt(self.context, &what, tenant.namespace().kubectl(&line)).await).map(drop)
    }

    async fn force_away(&self, tenant: &Tenant, object: &Value) -> Result {
        self.delete(tenant, object, "background").await?;
        self.force_finalizers(tenant, object).await
    }

    /// A copy that still names the original's volume is of no use, and is deleted again.
    async fn copy(&mut self, object: &Value, elsewhere: usize) -> Result {
        let mut other = self.context.tenants[elsewhere].lock().await;
        let (kind, namespace) = (object["kind"].text(), other.namespace().name().to_owned());
        let name = match kind {
            CLAIM => format!("copy-{}", self.random.u32(..)),
            RECORD => object.name().to_owned(),
            _ => VMS[self.random.usize(..VMS.len())].to_owned(),
        };
        let place = json!({"metadata": {"namespace": namespace, "name": name}});
        let how = format!("as a copy of {}", title(object));
        if kind == CLAIM && self.random.bool() {
            let copy = copies::unbound(object).with(place);
            if other.create_claim(&copy).await? == Outcome::Done {
                let what = format!("create {} {how}, for a new volume", title(&copy));
                self.context.history.blunder(what);
            }
            return Ok(());
        }
        self.write("create", &how, copies::backup(object).with(place))
            .await?;
        if kind == CLAIM || kind == RECORD {
            remedies::remove(self.context, &other, kind, &name).await?;
        }
        Ok(())
    }

    async fn give_up_disks(&self, tenant: &mut Tenant, vm: &Value) -> Result {
        tenant.consent_for_vm(vm, Consent::GiveUpDisks).await?;
        let patch =
            json!({"metadata": {"uid": vm.uid(), "annotations": {markers::vm::HOLD: null}}});
        let patch = patch.annotate(markers::vm::GIVE_UP_DISKS, vm.uid());
        let is_there = async || {
            let manifests = tenant.manifests().await?;
            let now = manifests
                .vms
                .items()
                .iter()
                .find(|now| now.uid() == vm.uid());
            Result::<_>::Ok(now.map(|now| now.has_finalizer(OPERATOR_FINALIZER)))
        };
        if is_there().await?.is_some()
            && tenant.edit(VM, vm.name(), |_| patch.clone()).await? == Outcome::Done
        {
            let what = format!("give up the disks of {}, and delete it", title(vm));
            self.context.history.blunder(what);
            tenant.delete(VM, vm.name()).await?;
            eventually(
                "VM Operator is done with a VM that was given up",
                || async {
                    ensure!(is_there().await? != Some(true), "{} waits", title(vm));
                    Ok(())
                },
            )
            .await?;
        }
        tenant.withdraw(Consent::GiveUpDisks).await
    }

    async fn destroy(&self, tenant: &mut Tenant, vm: &Value) -> Result {
        let vcenter = self.context.sandbox.vcenter();
        tenant.consent_for_vm(vm, Consent::DestroyInVCenter).await?;
        found(vcenter.power(vm.uid(), false).await)?;
        match vcenter.destroy_vm(vm.uid()).await {
            Ok(()) => {
                let what = format!("destroy {} in vCenter, and delete it", title(vm));
                self.context.history.blunder(what);
                tenant.must(&Action::DeleteVm(vm.name().to_owned())).await?;
            }
            // It has gone already, or VM Operator has powered it on again.
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) => return Err(error.into()),
        }
        tenant.withdraw(Consent::DestroyInVCenter).await
    }
}

fn title(object: &Value) -> String {
    let (kind, namespace) = (object["kind"].text(), object.meta()["namespace"].text());
    format!("{kind} {namespace}/{}", object.name())
}
