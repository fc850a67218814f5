//! `kubectl volwarden pause` and `resume`: stop and restart the reconciler's work on one VM.

use std::process::ExitCode;

use serde_json::json;
use volwarden_shared::{Key, Objects, markers::vm::PAUSED, views::Vm};

use crate::{Failure, Globals, consent, names, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The VirtualMachine's name
    #[arg(value_parser = names::vm)]
    vm: String,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no VirtualMachine {0}; `kubectl get vm -A` lists them")]
pub(crate) struct NoSuchVm(pub Key);

pub(crate) async fn run(args: &Args, globals: &Globals, pause: bool) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let key = globals.key(&client, &args.vm)?;
    let vms = Objects::<Vm>::new(client);
    let vm = vms.get(&key).await?.ok_or_else(|| NoSuchVm(key.clone()))?;
    let (unchanged, change, changed) = if pause {
        (
            "is already paused",
            "neither attach nor detach its volumes, and its deletion will wait, until you resume it",
            "paused",
        )
    } else {
        (
            "is not paused",
            "attach and detach its volumes again, as its spec now asks",
            "resumed",
        )
    };
    if vm.is_paused() == pause {
        output::print(&format!("VM {key} {unchanged}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    consent::ask(globals, &format!("VM {key}: Volwarden will {change}."))?;
    let annotations = json!({PAUSED: pause.then_some("true")});
    let patch = json!({"metadata": {"uid": vm.metadata.uid, "annotations": annotations}});
    vms.patch(&key, &patch).await?;
    output::print(&format!("VM {key} {changed}"))?;
    Ok(ExitCode::SUCCESS)
}
