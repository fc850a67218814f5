//! Installing, upgrading, failing over and removing Volwarden.

mod availability;
mod chart;
mod first_install;
mod guard;
mod guides;
mod inventory;
mod leaving;
pub mod links;
pub mod manual;
mod rendered;
mod rights;

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Options, Result, Sandbox, Suite, ensure_eq, eventually, fixtures,
};

pub use leaving::{is_refused_saying, uninstall};

/// Short, since several tests wait for a Lease to expire, yet long enough for a leader on a busy machine.
const SHORT_LEASE: &str = "leaderElection.leaseSeconds=9";

pub fn suites() -> Vec<Suite> {
    vec![
        Suite::new("operations", Options::default().set(SHORT_LEASE))
            .test(chart::a_mistyped_value_is_refused)
            .test(chart::every_render_is_the_same)
            .test(chart::the_agents_values_may_be_missing)
            .test(chart::the_audits_values_may_be_missing)
            .test(chart::the_pods_meet_the_restricted_standard)
            .test(rights::no_role_is_wider_than_its_work)
            .test(rights::a_viewer_reads_the_volumes_of_that_namespace)
            .exclusive(availability::a_rolling_upgrade_fails_no_request)
            .exclusive(availability::a_stopped_leader_hands_over_at_once)
            .exclusive(availability::a_killed_leader_is_replaced_in_the_middle_of_a_transfer)
            .exclusive(availability::a_leader_that_is_cut_off_stops_before_the_next_starts)
            .exclusive(availability::a_frozen_leader_wakes_to_do_nothing),
        Suite::new("operations_leaving", Options::default().audit())
            .exclusive(inventory::the_audit_works_alone_and_leaves_only_what_a_recovery_needs)
            .exclusive(guard::other_names_and_a_second_release_are_refused)
            .exclusive(guard::a_silent_vcenter_is_no_evidence)
            .exclusive(guard::a_listed_volume_without_its_disk_is_no_evidence)
            .exclusive(guard::a_missing_or_blank_record_is_no_evidence)
            .exclusive(leaving::leaving_waits_for_a_drain_and_a_reinstall_carries_on),
        Suite::new("manual", guides::cluster()).test(guides::the_guides_work_in_order),
        Suite::new("manual_audit", guides::cluster().nodes(2))
            .test(guides::a_first_audit_is_read_and_a_stuck_pod_freed),
        Suite::new("operations_rendered", Options::default().without_chart())
            .test(rendered::applied_manifests_work_and_can_leave),
        Suite::new("operations_bare", Options::default().bare())
            .test(rights::a_job_that_is_off_gets_no_rights)
            .exclusive(crate::console::doctor::helm_test_passes_on_the_defaults)
            .exclusive(first_install::the_defaults_sync_a_cluster_with_no_optional_crds)
            .exclusive(first_install::the_batch_attachment_crd_is_upgraded_only_while_it_is_ours),
        Suite::new(
            "operations_observe",
            Options::default().set("mode=observe").audit(),
        )
        .test(first_install::observe_mode_writes_nothing_to_vcenter),
    ]
}

/// A bound claim named `data`, in a namespace of its own, whose disk holds [`Volume::TOKEN`].
struct Volume {
    namespace: Namespace,
    id: String,
}

impl Volume {
    const TOKEN: &str = "the only copy";

    async fn provision(sandbox: &Sandbox, hint: &str) -> Result<Self> {
        let namespace = sandbox.namespace(hint).await?;
        namespace
            .create(&fixtures::claim(namespace.name(), "data"))
            .await?;
        let id = namespace.volume_id("data").await?;
        sandbox.vcenter().write_token(&id, Self::TOKEN).await?;
        Ok(Self { namespace, id })
    }

    /// Like [`Self::provision`], with the disk out of CNS and on the VM `db`.
    async fn owned(sandbox: &Sandbox, hint: &str) -> Result<Self> {
        let volume = Self::provision(sandbox, hint).await?;
        volume.namespace.create(&volume.vm()).await?;
        volume.reaches("VM_MANAGED").await?;
        Ok(volume)
    }

    async fn detach(&self, vm: &str) -> Result {
        let patch = json!({"spec": {"volumes": []}});
        self.namespace.patch("VirtualMachine", vm, &patch).await?;
        self.reaches("CSI_MANAGED").await
    }

    fn record_name(&self) -> String {
        format!("csi-volume-info-{}", self.id)
    }

    /// A VM named `db` that wants the claim.
    fn vm(&self) -> Value {
        fixtures::vm(self.namespace.name(), "db", &["data"])
    }

    /// Asks for a group snapshot, named `nightly`, of this claim alone.
    async fn request_group_snapshot(&self) -> Result {
        let namespace = &self.namespace;
        namespace.kubectl("label pvc data app=db").run().await?;
        let group = fixtures::group(namespace.name(), "nightly", "vsphere", "db");
        namespace
            .apply(&[fixtures::group_class("vsphere"), group])
            .await
    }

    async fn group_snapshot_is_ready(&self) -> Result {
        eventually("the group snapshot is ready", || async {
            let group = self.namespace.get("VolumeGroupSnapshot", "nightly").await?;
            ensure_eq!(group["status"]["readyToUse"], true);
            Ok(())
        })
        .await
    }

    async fn reaches(&self, state: &str) -> Result {
        let name = self.record_name();
        eventually(&format!("the volume is {state}"), || async {
            let info = self.namespace.get("CsiVolumeInfo", &name).await?;
            ensure_eq!(info["status"]["ownershipState"], state);
            Ok(())
        })
        .await
    }

    async fn is_intact(&self) -> Result {
        ensure_eq!(
            self.namespace
                .sandbox()
                .vcenter()
                .read_token(&self.id)
                .await?
                .token,
            Self::TOKEN
        );
        Ok(())
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
