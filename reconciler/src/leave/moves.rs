//! Only the reconciler follows a move to its end, and only it knows which mark on a datastore is this cluster's.

use kube::Client;
use volwarden_shared::Objects;
use volwarden_shared::api::{Datastore, VolumeMove};
use volwarden_shared::markers::moves::{MOVING, SUSPENDED};

use super::error::{Error, Refusal};

pub async fn are_over(client: &Client) -> Result<(), Error> {
    let is_open =
        |it: &VolumeMove| it.metadata.has_finalizer(MOVING) || !(it.has_ended() || it.spec.dry_run);
    let moves = Objects::new(client.clone())
        .list_where("", &is_open)
        .await?;
    if !moves.is_empty() {
        return Err(Refusal::Moving(moves).into());
    }
    let is_marked = |it: &Datastore| it.metadata.has_finalizer(SUSPENDED);
    let datastores = Objects::new(client.clone())
        .list_where("", &is_marked)
        .await?;
    if !datastores.is_empty() {
        return Err(Refusal::Suspended(datastores).into());
    }
    Ok(())
}
