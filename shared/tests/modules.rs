//! No files of a crate import each other in a circle, and no job imports another.
//!
//! A file imports the file that defines an item that it names, whichever re-exports lie between. Declaring a
//! module, re-exporting an item and test code import nothing. Of method calls, only those on `self` are seen:
//! the others' types take a compiler to tell.
//!
//! `VOLWARDEN_WORKSPACE=DIR` checks another checkout.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, UseTree, Visibility};

const CRATES: [&str; 8] = [
    "agent",
    "cli",
    "reconciler",
    "reconciler/vsphere",
    "shared",
    "tests/sandbox",
    "webhook",
    "webhook/policy",
];

/// The segments of a path.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// What each `use` brings into scope, with globs under `*`.
    bound: Vec<(String, Name)>,
    /// Every path in its code and in its private `use` items.
    named: Vec<Name>,
    /// The type of the `impl` that is being read.
    receiver: Name,
    /// The methods that it defines, and those that it calls on `self`, each after its type.
    methods: Vec<(Name, String)>,
    calls: Vec<(Name, String)>,
}

impl Module {
    fn bind(&mut self, mut path: Name, tree: &UseTree, is_private: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.bind(path, &step.tree, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.bind(path.clone(), tree, is_private);
                }
                return;
            }
            UseTree::Glob(_) => return self.bound.push(("*".into(), path)),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(name) => (&name.ident, Some(name.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if is_private {
            self.named.push(path.clone());
        }
        let alias = alias.or_else(|| path.last().cloned()).unwrap();
        self.bound.push((alias, path));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return,
        };
        if !is_for_tests(attributes) {
            self.defined.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        self.receiver = match &*item.self_ty {
            syn::Type::Path(receiver) => segments(&receiver.path),
            _ => Name::new(),
        };
        visit::visit_item_impl(self, item);
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            let name = method.sig.ident.to_string();
            self.methods.push((self.receiver.clone(), name));
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        if matches!(&*call.receiver, Expr::Path(on) if on.path.is_ident("self")) {
            let name = call.method.to_string();
            self.calls.push((self.receiver.clone(), name));
        }
        visit::visit_expr_method_call(self, call);
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_private = matches!(item.vis, Visibility::Inherited);
        self.bind(Name::new(), &item.tree, is_private);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        match &segments(path)[..] {
            [on, name] if on == "Self" => self.calls.push((self.receiver.clone(), name.clone())),
            segments => self.named.push(segments.to_vec()),
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    /// The arguments of macros and attributes, which are not parsed.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let mut before = String::new();
        for token in tokens.clone() {
            match (&token, before.as_str()) {
                (TokenTree::Group(group), _) => self.visit_token_stream(&group.stream()),
                (TokenTree::Ident(word), "::") => {
                    self.named.last_mut().unwrap().push(word.to_string());
                }
                (TokenTree::Ident(word), before) if before != "." => {
                    self.named.push(vec![word.to_string()]);
                }
                _ => {}
            }
            before = match token {
                TokenTree::Punct(mark) if before == ":" && mark.as_char() == ':' => "::".into(),
                TokenTree::Punct(mark) if mark.spacing() == Spacing::Joint => mark.to_string(),
                TokenTree::Punct(mark) if mark.as_char() == '.' => before + ".",
                _ => String::new(),
            };
        }
    }
}

fn segments(path: &syn::Path) -> Name {
    let steps = path.segments.iter();
    steps.map(|step| step.ident.to_string()).collect()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let list = attribute.meta.require_list();
        list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
    })
}

/// The text of a file, by its path under `src`.
type Sources<'a> = &'a dyn Fn(&str) -> Option<String>;

/// For each file, the files that it imports, each with one of the items.
type Imports<'a> = BTreeMap<&'a str, BTreeMap<&'a str, String>>;

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(&mut self, at: &[String], sources: Sources<'_>) {
        let stem = at.join("/");
        let files = match at {
            [] => vec!["lib.rs".to_owned()],
            _ => vec![format!("{stem}.rs"), format!("{stem}/mod.rs")],
        };
        let found = files.iter().find_map(|file| Some((file, sources(file)?)));
        let (file, text) = found.unwrap_or_else(|| panic!("none of {files:?} can be read"));
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        if !is_for_tests(&parsed.attrs) {
            self.add(at, file, &parsed.items, sources);
        }
    }

    fn add(&mut self, at: &[String], file: &str, items: &[Item], sources: Sources<'_>) {
        let mut module = Module {
            file: file.to_owned(),
            ..Module::default()
        };
        for item in items {
            match item {
                Item::Mod(child) if !is_for_tests(&child.attrs) => {
                    let at = [at, &[child.ident.to_string()]].concat();
                    match &child.content {
                        Some((_, items)) => self.add(&at, file, items, sources),
                        None => self.read(&at, sources),
                    }
                }
                _ => module.visit_item(item),
            }
        }
        self.0.insert(at.to_vec(), module);
    }

    /// The file that defines what `path` means in the module `at`. `None` for a module, a local name or another
    /// crate's item. `followed` holds the bindings already tried, since they may lead back to themselves.
    fn definer<'a>(
        &'a self,
        at: &[String],
        path: &[String],
        followed: &mut Vec<&'a Name>,
    ) -> Option<&'a str> {
        let (first, rest) = path.split_first()?;
        let inner = match first.as_str() {
            "crate" => Name::new(),
            "self" => at.to_vec(),
            "super" => at.split_last()?.1.to_vec(),
            _ => [at, &path[..1]].concat(),
        };
        if let (Some(module), Some(next)) = (self.0.get(&inner), rest.first()) {
            let is_known = matches!(next.as_str(), "self" | "super")
                || module.bound.iter().any(|(alias, _)| alias == next)
                || self.0.contains_key(&[&inner, &rest[..1]].concat());
            // What a module has neither declared nor imported, one of its macros made.
            let made_by_macro = (!is_known).then_some(module.file.as_str());
            return self.definer(&inner, rest, followed).or(made_by_macro);
        }
        let module = &self.0[at];
        if module.defined.contains(first) {
            return Some(&module.file);
        }
        let by_name = module.bound.iter().filter(|(alias, _)| alias == first);
        let globs = module.bound.iter().filter(|(alias, _)| alias == "*");
        by_name.chain(globs).find_map(|(alias, target)| {
            if followed.iter().any(|seen| std::ptr::eq(*seen, target)) {
                return None;
            }
            followed.push(target);
            if alias != "*" {
                return self.definer(at, &[target, rest].concat(), followed);
            }
            match self.module_at(at, target) {
                Some(inner) => self.definer(&inner, path, followed),
                None => self.definer(at, target, followed),
            }
        })
    }

    fn module_at(&self, at: &[String], path: &[String]) -> Option<Name> {
        let mut at = at.to_vec();
        for step in path {
            match step.as_str() {
                "crate" => at.clear(),
                "self" => {}
                "super" => drop(at.pop()),
                _ => at.push(step.clone()),
            }
        }
        self.0.contains_key(&at).then_some(at)
    }

    fn imports(&self) -> Imports<'_> {
        let identify = |at: &[String], (receiver, name): &(Name, String)| {
            let file = self.definer(at, receiver, &mut Vec::new())?;
            Some((file, format!("{}::{name}", receiver.last()?)))
        };
        let mut methods = BTreeMap::new();
        for (at, module) in &self.0 {
            let defined = module.methods.iter().filter_map(|it| identify(at, it));
            methods.extend(defined.map(|method| (method, module.file.as_str())));
        }
        let mut imports = Imports::new();
        for (at, module) in &self.0 {
            let items = module.named.iter().filter_map(|path| {
                Some((self.definer(at, path, &mut Vec::new())?, path.join("::")))
            });
            let calls = module.calls.iter().filter_map(|call| {
                let method = identify(at, call)?;
                Some((*methods.get(&method)?, method.1))
            });
            let of_file = imports.entry(&module.file).or_default();
            for (file, item) in items.chain(calls).filter(|(file, _)| *file != module.file) {
                of_file.entry(file).or_insert(item);
            }
        }
        imports
    }
}

/// The files of the shortest circle through `start`, beginning with the first by name.
fn circle<'a>(imports: &Imports<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::new();
    let mut trails = VecDeque::from([vec![start]]);
    while let Some(mut trail) = trails.pop_front() {
        for &next in imports[trail[trail.len() - 1]].keys() {
            if next == start {
                let first = (0..trail.len()).min_by_key(|&index| trail[index])?;
                trail.rotate_left(first);
                return Some(trail);
            }
            if seen.insert(next) {
                trails.push_back([trail.as_slice(), &[next]].concat());
            }
        }
    }
    None
}

fn job(file: &str) -> Option<&str> {
    let name = file.strip_prefix("jobs/")?.split(['/', '.']).next();
    name.filter(|name| *name != "mod")
}

fn faults(sources: Sources<'_>) -> Vec<String> {
    let mut modules = Crate::default();
    modules.read(&[], sources);
    let imports = modules.imports();
    let step = |from: &str, to: &str| format!(" -> {to} ({})", imports[from][to]);

    let circles: BTreeSet<_> = imports
        .keys()
        .filter_map(|file| circle(&imports, file))
        .collect();
    let mut faults = Vec::new();
    for files in circles {
        let next = files[1..].iter().chain(iter::once(&files[0]));
        let steps: String = iter::zip(&files, next).map(|(a, b)| step(a, b)).collect();
        faults.push(format!("a circle: {}{steps}", files[0]));
    }
    for (from, imported) in &imports {
        for to in imported.keys() {
            if job(from).zip(job(to)).is_some_and(|(a, b)| a != b) {
                faults.push(format!("a job imports another: {from}{}", step(from, to)));
            }
        }
    }
    faults
}

#[test]
fn no_files_import_each_other_in_a_circle_and_no_job_imports_another() {
    let here = || Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let workspace = env::var_os("VOLWARDEN_WORKSPACE").map_or_else(here, PathBuf::from);
    let mut found = Vec::new();
    for name in CRATES {
        let folder = workspace.join(name).join("src");
        let faults = faults(&|file| fs::read_to_string(folder.join(file)).ok());
        found.extend(faults.iter().map(|fault| format!("{name}/src: {fault}")));
    }
    assert!(
        found.is_empty(),
        "move what both sides need to a file that imports neither:\n{}",
        found.join("\n")
    );
}

fn faults_in(files: &[(&str, &str)]) -> Vec<String> {
    let files: BTreeMap<_, _> = files.iter().copied().collect();
    faults(&|file| files.get(file).map(|text| (*text).to_owned()))
}

/// `b.rs` imports `a.rs`, so there is a circle exactly if `a` imports `b.rs`.
fn faults_with(a: &str) -> Vec<String> {
    faults_in(&[
        ("lib.rs", "mod a; mod b; pub use b::B as Renamed;"),
        ("a.rs", &format!("pub struct A; {a}")),
        (
            "b.rs",
            "pub struct B(crate::a::A); make!(Made); impl crate::a::A { fn of_b(&self) {} }",
        ),
    ])
}

#[test]
fn every_way_of_naming_an_item_closes_a_circle() {
    for a in [
        "use crate::b::B;",
        "use super::{b::{B as _}};",
        "use crate::Renamed;",
        "use crate::b::Made;",
        "use crate::b::{self}; fn f(_: b::B) {}",
        "use crate::b::*; fn f(_: B) {}",
        "pub use crate::b::B; fn f(_: Vec<B>) {}",
        "fn f() { use crate::b::B; }",
        "impl A { fn f() { self::super::b::B::new(); } }",
        "fn f() { assert!(matches!(x, S { y: crate::b::B(_) })); }",
        "#[command(value_parser = crate::b::B::parse)] struct S;",
        "impl A { fn f(&self) { self.of_b() } }",
        "impl A { const F: fn(&A) = Self::of_b; }",
        "mod inner { use super::super::b::B; }",
    ] {
        let faults = faults_with(a);
        let is_named = |fault: &String| fault.starts_with("a circle: a.rs -> b.rs (");
        assert!(faults.len() == 1 && is_named(&faults[0]), "{a}: {faults:?}");
    }
}

#[test]
fn re_exports_tests_and_other_crates_close_none() {
    for a in [
        "pub use crate::b::B;",
        "pub(crate) use crate::b::*; fn f(_: String) {}",
        "#[cfg(test)] use crate::b::B;",
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(test)] mod in_a_file;",
        "impl A { #[cfg(test)] fn f(_: crate::b::B) {} }",
        "struct C; impl C { fn f(&self) { self.of_b() } }",
        "use other::other; fn f(b: other::b::B) { other!(b.B); }",
        "/// See [`crate::b::B`].\nfn f() {}",
    ] {
        assert_eq!(faults_with(a), [""; 0], "{a}");
    }
}

#[test]
fn a_circle_is_named_in_full_and_a_parent_can_be_part_of_it() {
    let faults = faults_in(&[
        ("lib.rs", "mod p;"),
        ("p/mod.rs", "mod c; mod d; struct P; fn f() { c::run() }"),
        ("p/c.rs", "pub fn run() { super::d::run() }"),
        ("p/d.rs", "use super::P; pub fn run() {}"),
    ]);
    let circle = "p/c.rs -> p/d.rs (super::d::run) -> p/mod.rs (super::P) -> p/c.rs (c::run)";
    assert_eq!(faults, [format!("a circle: {circle}")]);
}

#[test]
fn a_job_may_import_its_own_files_and_the_volume_but_no_other_job() {
    let faults = faults_in(&[
        ("lib.rs", "mod jobs; mod volume;"),
        ("volume.rs", "pub struct Lock;"),
        ("jobs/mod.rs", "mod x; mod y; use y::Y;"),
        ("jobs/x/mod.rs", "mod plan; use plan::Plan;"),
        ("jobs/x/plan.rs", "use crate::{jobs::Y, volume::Lock};"),
        ("jobs/y.rs", "pub struct Y(crate::volume::Lock);"),
    ]);
    let import = "jobs/x/plan.rs -> jobs/y.rs (crate::jobs::Y)";
    assert_eq!(faults, [format!("a job imports another: {import}")]);
}
