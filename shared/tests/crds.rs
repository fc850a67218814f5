//! The chart's CRDs are generated from the types. `UPDATE_GENERATED=1 cargo test --test crds` rewrites them.

use std::{env, fs, path::Path};

#[test]
fn the_charts_crds_are_those_of_the_types() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/volwarden/files/crds");
    for crd in volwarden_shared::api::crds() {
        let file = folder.join(format!("{}.json", crd.spec.names.plural));
        let generated = serde_json::to_string_pretty(&crd).unwrap() + "\n";
        if env::var_os("UPDATE_GENERATED").is_some() {
            fs::write(&file, &generated).unwrap();
        }
        assert!(
            fs::read_to_string(&file).is_ok_and(|stored| stored == generated),
            "{} is out of date; run `UPDATE_GENERATED=1 cargo test --test crds`",
            file.display()
        );
    }
}
