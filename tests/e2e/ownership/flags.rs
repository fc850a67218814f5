//! `attached` and `error` in an attachment's entries, which are all that VM Operator v1.10 reads.

use volwarden_sandbox::{Result, Sandbox, ensure, ensure_eq};

use super::guest::{Guest, attached, text};

pub async fn an_entry_says_attached_or_gives_its_error_without_conditions(
    sandbox: Sandbox,
) -> Result {
    let (guest, _disk) = attached(&sandbox, "flags").await?;
    guest.attached("data").await?;
    let entry = guest.entry("data").await?;
    ensure!(
        entry["attached"] == true && entry["error"].is_null(),
        "{entry}"
    );

    let waiting = Guest::create(&guest.ns, "waiting").await?;
    waiting.list(&["absent"]).await?;
    let message = waiting.refused("absent", "ClaimNotFound").await?;
    let entry = waiting.entry("absent").await?;
    ensure_eq!(entry["attached"], false);
    ensure_eq!(text(&entry["error"]), message);
    Ok(())
}
