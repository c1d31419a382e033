//! No modules import each other in a cycle. An import counts against the module that defines the item, so a parent
//! that only re-exports its children is on none.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use crate::{
    metadata::packages,
    modules::{Crate, Named},
};

/// Every import that is on a cycle, with one of the paths that make it.
fn cyclic_imports(source: &Crate) -> Vec<String> {
    let mut imports = BTreeMap::new();
    for (from, module) in &source.modules {
        for path in &module.used {
            for named in source.resolve(from, path) {
                if let Named::ItemOf(to) = named
                    && to != *from
                {
                    imports.entry((from.join("::"), to.join("::"))).or_insert_with(|| path.join("::"));
                }
            }
        }
    }
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(imports.keys().filter(|(from, to)| from == module && seen.insert(to)).map(|(_, to)| to));
        }
        seen.contains(goal)
    };
    let cyclic = imports.iter().filter(|((from, to), _)| reaches(to, from));
    cyclic.map(|((from, to), path)| format!("{from} -> {to} ({path})")).collect()
}

#[test]
fn no_modules_import_each_other() {
    let mut found = Vec::new();
    for target in packages().iter().flat_map(|package| &package.targets) {
        let source = Crate::load(&target.src_path, &|file| fs::read_to_string(file).ok());
        found.extend(cyclic_imports(&source).iter().map(|import| format!("{}: {import}", target.name)));
    }
    assert!(found.is_empty(), "these imports form cycles:\n{}", found.join("\n"));
}

#[test]
fn a_planted_cycle_is_caught_however_it_is_written() {
    let cases = [
        ("one way", "pub use a::A;", "pub struct A;", "use crate::A; pub struct B(A);", 0),
        ("only its tests", "", "use crate::b::B; pub struct A;", "pub struct B; mod tests { use crate::a::A; }", 0),
        ("siblings", "", "use crate::b::B; pub struct A;", "use super::a::A; pub struct B;", 2),
        ("re-exports", "pub use {a::A as C, b::*};", "use crate::B; pub struct A;", "use crate::C; pub struct B;", 2),
        ("a parent and its child", "struct P; fn p() { a::f() }", "use super::*; pub fn f() { P; }", "", 2),
        ("a macro", "", "pub fn f() { dbg!(1, [crate::b::g()]); }", "use crate::a::{self}; pub fn g() { a::f() }", 2),
        ("three", "fn p() { a::f() }", "pub fn f() { use crate::b::g; }", "pub fn g() { super::p() }", 3),
    ];
    for (case, root, a, b, want) in cases {
        let root = format!("mod a; mod b; {root}");
        let files = BTreeMap::from([("src/lib.rs", root.as_str()), ("src/a.rs", a), ("src/b/mod.rs", b)]);
        let source = Crate::load(Path::new("src/lib.rs"), &|file| Some((*files.get(file.to_str()?)?).to_owned()));
        let found = cyclic_imports(&source);
        assert_eq!(found.len(), want, "{case}: {found:?}");
    }
}
