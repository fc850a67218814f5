//! `check` on files as people save them. The rules themselves are tested with the policy.
#![cfg(test)]

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const CLEAN: &str = "\
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshot
metadata:
  name: nightly
spec:
  source:
    selector:
      matchLabels:
        app: db
";

const VM: &str = "\
apiVersion: vmoperator.vmware.com/v1alpha6
kind: VirtualMachine
metadata:
  name: web
spec:
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: data
";

const HELD_BY_DB: &str = "\
apiVersion: cns.vmware.com/v1alpha1
kind: CsiVolumeInfo
metadata: {name: csi-volume-info-1}
spec: {volumeID: '1', pvcName: data, pvName: pv-1}
status: {ownershipState: VM_MANAGED, vmName: db, diskUUID: '6000'}
";

fn denied() -> String {
    CLEAN.replace("matchLabels:\n        app: db", "matchLabels: {}")
}

/// Runs `check` in a folder of `files`, of which `-` is standard input. Gives the exit code and all output.
fn check(arguments: &str, files: &[(&str, &[u8])]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut input = tempfile::tempfile().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        if *name == "-" {
            input = fs::File::open(path).unwrap();
        }
    }
    let output = Command::new(env!("CARGO_BIN_EXE_kubectl-volwarden"))
        .arg("check")
        .args(arguments.split_whitespace())
        .current_dir(&folder)
        .stdin(Stdio::from(input))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn check_text(arguments: &str, text: &str) -> (i32, String) {
    check(
        &format!("-f a.yaml {arguments}"),
        &[("a.yaml", text.as_bytes())],
    )
}

#[test]
fn a_clean_file_exits_with_0() {
    assert_eq!(
        check_text("", CLEAN),
        (
            0,
            "1 object checked: 0 denied, 0 with warnings\n".to_owned()
        )
    );
}

#[test]
fn a_denial_gives_the_file_line_rule_and_field_and_exits_with_1() {
    let (code, output) = check_text(
        "-n shop",
        &format!("---\n# none\n---\n{CLEAN}---\n{}---\n", denied()),
    );
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(
        (code, lines[0]),
        (1, "a.yaml:14: create VolumeGroupSnapshot shop/nightly")
    );
    assert!(
        lines[1].starts_with("  denied  group-selector: spec.source.selector: "),
        "{output}"
    );
    assert_eq!(lines[2], "2 objects checked: 1 denied, 0 with warnings");
    assert_eq!(check_text("--rule group-selector=warn", &denied()).0, 0);
}

#[test]
fn every_way_of_saving_an_object_gives_the_same_verdict() {
    let yaml = denied();
    let object: Value = serde_saphyr::from_str(&yaml).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [object]});
    let typed_list = json!({
        "apiVersion": object["apiVersion"],
        "kind": "VolumeGroupSnapshotList",
        "items": [{"metadata": object["metadata"], "spec": object["spec"]}],
    });
    let utf16 = format!("\u{feff}{yaml}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms: [Vec<u8>; 7] = [
        yaml.replace('\n', "\r\n").into(),
        format!("\u{feff}{yaml}").into(),
        utf16,
        object.to_string().into(),
        format!("{object:#}").replace("  ", "\t").into(),
        list.to_string().into(),
        typed_list.to_string().into(),
    ];
    for form in forms {
        let (code, output) = check("-f -", &[("-", &form)]);
        assert!(
            code == 1
                && output.starts_with("<stdin>:1: create VolumeGroupSnapshot default/nightly\n"),
            "{output}"
        );
    }
}

#[test]
fn a_folder_is_read_whole_but_for_hidden_and_other_files() {
    let denied = denied();
    let files: [(&str, &[u8]); 4] = [
        ("app/a.yml", CLEAN.as_bytes()),
        ("app/deep/b.YAML", denied.as_bytes()),
        ("app/README.md", b"# Notes"),
        ("app/.github/ci.yaml", b"on: push"),
    ];
    let (code, output) = check("-f app", &files);
    assert!(
        code == 1 && output.starts_with("app/deep/b.YAML:1: "),
        "{output}"
    );
    assert!(
        output.ends_with("2 objects checked: 1 denied, 0 with warnings\n"),
        "{output}"
    );
}

#[test]
fn the_other_objects_serve_as_the_cluster() {
    assert_eq!(check_text("", VM).0, 0);
    let files = [
        ("vm.yaml", VM.as_bytes()),
        ("held.yaml", HELD_BY_DB.as_bytes()),
    ];
    for arguments in ["-f vm.yaml --old held.yaml", "-f vm.yaml held.yaml"] {
        let (code, output) = check(arguments, &files);
        assert!(code == 1 && output.contains("vm-claim-held: "), "{output}");
        assert!(
            output.contains("1 object checked: 1 denied, 0 with warnings"),
            "{output}"
        );
    }
    assert!(
        check_text("", HELD_BY_DB)
            .1
            .contains("volume-info-writer: ")
    );
    assert_eq!(check_text("--as-group system:masters", HELD_BY_DB).0, 0);
}

#[test]
fn an_object_with_an_old_version_is_judged_only_by_what_changes() {
    let old = format!("{VM}---\n{HELD_BY_DB}---\n{}", denied());
    assert_eq!(check_text("--old a.yaml", &old).0, 0);
}

#[test]
fn a_deletion_can_be_judged() {
    let pv = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv-1},
               spec: {csi: {driver: csi.vsphere.vmware.com, volumeHandle: '1'}}}";
    let (code, output) = check_text("--delete", &format!("{pv}\n---\n{HELD_BY_DB}"));
    assert!(
        code == 1
            && output.starts_with("a.yaml:1: delete PersistentVolume pv-1\n  denied  claim-held: "),
        "{output}"
    );
}

#[test]
fn json_output_has_the_patch_of_a_vm_in_an_opted_in_namespace() {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {volwarden.io/vm-owned-volumes: 'true'}}}";
    let vm = |text: &str| {
        serde_json::from_str::<Value>(&check_text("-o json", text).1).unwrap()["objects"][0].take()
    };
    assert_eq!(vm(VM)["patch"], json!([]));
    assert_eq!(
        vm(&format!("{VM}---\n{namespace}")),
        json!({
            "file": "a.yaml", "line": 1, "kind": "VirtualMachine", "namespace": "default", "name": "web",
            "operation": "CREATE", "allowed": true, "findings": [],
            "patch": [
                {"op": "add", "path": "/metadata/annotations", "value": {"vmoperator.vmware.com/vm-owned-volumes": "true"}},
                {"op": "add", "path": "/metadata/finalizers", "value": ["volwarden.io/vm-protection"]},
            ],
        })
    );
}

#[test]
fn unreadable_input_names_the_place_and_exits_with_2() {
    let second = |document: &str| format!("{CLEAN}---\n{document}");
    let inputs = [
        (second("kind: [oops\n"), "a.yaml:11: ", ""),
        (
            second(&VM.replace("spec:", "spec: 7\nother:")),
            "a.yaml:11: ",
            "expected a map",
        ),
        (
            second("replicas: 3\n"),
            "a.yaml:11: ",
            "needs both apiVersion and kind",
        ),
        (second("just words\n"), "a.yaml:11: ", ""),
        (
            second(&VM.replace("claimName: data", "claimName: 7")),
            "a.yaml:11: ",
            "spec.volumes[0].persistentVolumeClaim.claimName",
        ),
        (
            second(&CLEAN.replace("app: db", "app: true")),
            "a.yaml:11: ",
            "matchLabels.app",
        ),
        (
            second(&VM.replace("name: web", "name: 7")),
            "a.yaml:11: ",
            "put it in quotes",
        ),
        (second(&"[".repeat(100_000)), "a.yaml:11: ", ""),
        (
            second(&VM.replace("VirtualMachine", "virtualmachine")),
            "a.yaml:11: ",
            "as VirtualMachine",
        ),
        (
            second(&VM.replace("vmoperator", "VMOperator")),
            "a.yaml:11: ",
            "check their spelling",
        ),
        (
            second(&VM.replace("  name: web", "  labels: {}")),
            "a.yaml:11: ",
            "needs metadata.name",
        ),
        ("# nothing\n".to_owned(), "", "holds no objects"),
    ];
    for (text, place, cause) in inputs {
        let (code, output) = check_text("", &text);
        assert!(
            code == 2 && output.starts_with(&format!("error: {place}")) && output.contains(cause),
            "{output}"
        );
    }
    assert!(
        check("-f missing.yaml", &[])
            .1
            .starts_with("error: missing.yaml: No such file")
    );
    assert!(check("-f - --old -", &[]).1.contains("only once"));
}

#[test]
fn whatever_kubectl_reads_is_read() {
    let with = |metadata: &str| {
        denied().replace(
            "  name: nightly\n",
            &format!("  name: nightly\n{metadata}\n"),
        )
    };
    let object: Value = serde_saphyr::from_str(&denied()).unwrap();
    let list = |item: &Value| json!({"apiVersion": "v1", "kind": "List", "items": [item]});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}});
    for text in [
        with("  labels:\n    app: a\n    app: b"),
        with("  annotations:\n    note:\n    commit: 12e4567"),
        with("  labels: {8080: a, true: b}"),
        format!("{}x: &x {{a: b}}\ny: [{}]", denied(), "*x, ".repeat(200)),
        format!("{CLEAN}spec: {{source: {{selector: {{}}}}}}"),
        CLEAN.replace("app: db", "app: null"),
        format!("{namespace:#}\n{object:#}\n"),
        list(&list(&object)).to_string(),
        format!("{CLEAN}---\n\u{feff}{}", denied()),
        object.to_string().replace("nightly", "a\u{7f}"),
    ] {
        let (code, output) = check_text("", &text);
        assert!(
            code == 1 && output.contains("group-selector: "),
            "{text}\n{output}"
        );
    }
}

#[test]
fn aliases_have_one_budget_for_all_documents_and_files() {
    let aliases = "*a, ".repeat(300);
    let text = "x".repeat(100_000);
    let large = format!("{{apiVersion: v1, kind: ConfigMap, a: &a {text}, b: [{aliases}]}}\n---\n");
    let files = [("a.yaml", large.as_bytes())];
    assert_eq!(check("-f a.yaml a.yaml", &files).0, 0);
    for (code, output) in [
        check_text("", &large.repeat(6)),
        check("-f a.yaml a.yaml a.yaml --old a.yaml a.yaml a.yaml", &files),
    ] {
        assert!(
            code == 2 && output.contains("the input is too large"),
            "{output}"
        );
    }
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let (_, output) = check_text("", &denied().replace("nightly", r#""a\e[2J\n""#));
    assert!(output.contains(r"default/a\u{1b}[2J\n"), "{output}");
}
