//! Input at and past each stated limit, in a process whose memory is capped.
//!
//! It is one test, since the cap is the whole process's. Running out of memory aborts it.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use volwarden_fuzz::admission::{mutate, validate};
use volwarden_reconciler::vcenters::describe_config;
use volwarden_vsphere::{DatastorePath, fuzzing::read_reply};

const MIB: usize = 1 << 20;

#[test]
fn hostile_input_is_read_or_refused_within_a_memory_cap() {
    let parts: [(usize, fn()); 4] = [
        (64, paths),
        (128, configuration),
        (128, reviews),
        (512, replies),
    ];
    for (mebibytes, part) in parts {
        let cap = Rlimit {
            current: Some((mebibytes * MIB) as u64),
            ..getrlimit(Resource::Data)
        };
        setrlimit(Resource::Data, cap).unwrap();
        part();
    }
}

/// About that many bytes of one thing.
fn fill(bytes: usize, piece: &str) -> String {
    piece.repeat(bytes / piece.len())
}

/// About that many bytes of things that all differ, with `#` standing for a number.
fn fill_distinct(bytes: usize, piece: &str) -> String {
    let count = bytes / (piece.len() + 6 * piece.matches('#').count());
    (0..count)
        .map(|number| piece.replace('#', &number.to_string()))
        .collect()
}

fn paths() {
    let parse = |bytes: usize| format!("[ds] {}", "a".repeat(bytes - 5)).parse::<DatastorePath>();
    assert!(parse(4096).is_ok());
    for bytes in [4097, 8 * MIB] {
        assert!(parse(bytes).is_err_and(|error| error.to_string().len() < 300));
    }
}

fn configuration() {
    const LIMIT: usize = 256 << 10;
    let header = "[VirtualCenter \"vc\"]\nuser = a@b\npassword = c\n";
    let check = |rest: String| {
        describe_config((header.to_owned() + &rest).into())
            .unwrap_or_else(|error| error.to_string())
    };
    assert!(check(fill(8 * MIB, "\n")).contains("larger than 256 KiB"));
    assert!(
        check(fill_distinct(LIMIT - 100, "[VirtualCenter \"#\"]\n")).contains("at most 5 vCenters")
    );
    assert_eq!(
        check(fill(LIMIT - 100, "a\n")).matches("warning").count(),
        20
    );
    let long_section = format!(
        "[Other \"{}\"]\n{}",
        fill(LIMIT / 2, "a"),
        fill(LIMIT / 2 - 100, "a\n")
    );
    assert!(check(long_section).contains("vc, port 443"));
}

fn reviews() {
    const VM: (&str, &str) = ("vmoperator.vmware.com", "VirtualMachine");
    const ATTACHMENT: (&str, &str) = ("cns.vmware.com", "CnsNodeVMBatchAttachment");
    const CONTENT: (&str, &str) = ("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshotContent");
    let volume = r##"{"name":"#","persistentVolumeClaim":{"claimName":"#"}},"##;
    let lists = [
        (fill(3 * 49_000, "{},"), true),
        (fill_distinct(MIB, volume), true),
        (fill(3 * MIB, "{},"), false),
    ];
    let places = [
        (VM, "spec", "volumes"),
        (ATTACHMENT, "spec", "volumes"),
        (CONTENT, "status", "volumeSnapshotInfoList"),
    ];
    for ((group, kind), part, field) in places {
        for (list, is_read) in &lists {
            let object = |last| {
                format!(
                    r#"{{"metadata":{{"name":"db","namespace":"shop"}},"{part}":{{"{field}":[{list}{last}]}}}}"#
                )
            };
            let (old, new) = (object("{}"), object("{},{}"));
            let head = format!(
                r#""uid":"1","kind":{{"group":"{group}","version":"v1","kind":"{kind}"}},"operation":"UPDATE""#
            );
            let body = format!(r#"{{"request":{{{head},"oldObject":{old},"object":{new}}}}}"#);
            drop(mutate(body.as_bytes()));
            match validate(body.as_bytes()) {
                Ok(_) => assert!(is_read, "{kind}"),
                Err(error) => assert!(
                    !is_read && error.to_string().contains("more than 100000"),
                    "{kind}: {error}"
                ),
            }
        }
    }
}

fn replies() {
    assert_eq!(
        read_reply(&fill(64 * MIB, "<a>")),
        ["it nests deeper than 300 elements"]
    );
    assert_eq!(
        read_reply(&("<r>".to_owned() + &fill(64 * MIB, "<a/>"))),
        ["it has more than 2000000 elements"]
    );
    assert_eq!(
        read_reply(&format!("<r {}/>", fill_distinct(4 * MIB, "a#='' "))),
        [""; 0]
    );
    let wordy = read_reply(&format!(
        "<Fault><faultstring>{}</faultstring></Fault>",
        fill(64 * MIB, "a ")
    ));
    assert!(
        matches!(&wordy[..], [message] if message.len() < 400),
        "{wordy:?}"
    );
    let clusters = fill_distinct(
        4 * MIB,
        "<containerClusterArray><clusterId>#</clusterId></containerClusterArray>",
    );
    assert_eq!(
        read_reply(&format!(
            "<volumes><volumeId><id>a</id></volumeId><metadata>{clusters}</metadata></volumes>"
        )),
        [""; 0]
    );
}
