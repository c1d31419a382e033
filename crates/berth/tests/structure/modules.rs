//! A crate's modules, and the module that defines what a path names.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use proc_macro2::{TokenStream, TokenTree};
use syn::{
    Item, UseTree, Visibility,
    visit::{self, Visit},
};

/// The segments of a path. A module's own starts with `crate`.
pub(crate) type Segments = Vec<String>;

#[derive(Default)]
pub(crate) struct Module {
    defined: BTreeSet<String>,
    /// Each with the name that it gets here, or `*`.
    imports: Vec<(String, Segments)>,
    /// Every path in its code and its private imports. A re-export alone is no use.
    pub(crate) used: BTreeSet<Segments>,
}

#[derive(Clone)]
pub(crate) enum Named {
    Module(Segments),
    ItemOf(Segments),
}

#[derive(Default)]
pub(crate) struct Crate {
    pub(crate) modules: BTreeMap<Segments, Module>,
}

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn parse(file: &Path, read: Read) -> Option<Vec<Item>> {
    Some(syn::parse_file(&read(file)?).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items)
}

fn child(parent: &[String], name: &str) -> Segments {
    [parent, &[name.to_owned()]].concat()
}

impl Crate {
    pub(crate) fn load(root: &Path, read: Read) -> Self {
        let mut this = Self::default();
        this.add(vec!["crate".into()], parse(root, read).unwrap(), root.parent().unwrap(), read);
        this
    }

    fn add(&mut self, path: Segments, items: Vec<Item>, folder: &Path, read: Read) {
        let mut module = Module::default();
        for item in items {
            let Item::Mod(inner) = item else {
                module.defined.extend(name_of(&item).map(ToString::to_string));
                module.visit_item(&item);
                continue;
            };
            let name = inner.ident.to_string();
            let folder = folder.join(&name);
            let in_file = || parse(&folder.with_extension("rs"), read).or_else(|| parse(&folder.join("mod.rs"), read));
            let items = inner.content.map(|(_, items)| items).or_else(in_file);
            self.add(child(&path, &name), items.unwrap_or_else(|| panic!("no {}", folder.display())), &folder, read);
        }
        self.modules.insert(path, module);
    }

    /// Empty for what is not of this crate. A name can be both a module's and a function's.
    pub(crate) fn resolve(&self, from: &Segments, path: &[String]) -> Vec<Named> {
        self.follow(from, path, &mut Vec::new())
    }

    /// `open` has the look-ups that are under way, since globs can lead back to them.
    fn follow(&self, from: &Segments, path: &[String], open: &mut Vec<Segments>) -> Vec<Named> {
        let mut found = vec![Named::Module(from.clone())];
        for segment in path {
            let Some(Named::Module(module)) = found.iter().find(|it| matches!(it, Named::Module(_))) else { break };
            found = match segment.as_str() {
                "crate" => vec![Named::Module(module[..1].to_vec())],
                "super" => vec![Named::Module(module[..module.len() - 1].to_vec())],
                "self" => continue,
                name => self.look_up(module, name, open),
            };
        }
        found
    }

    fn look_up(&self, path: &Segments, name: &str, open: &mut Vec<Segments>) -> Vec<Named> {
        let (full, mut found) = (child(path, name), Vec::new());
        let Some(module) = self.modules.get(path) else { return found };
        found.extend(self.modules.contains_key(&full).then(|| Named::Module(full.clone())));
        found.extend(module.defined.contains(name).then(|| Named::ItemOf(path.clone())));
        if open.contains(&full) {
            return found;
        }
        open.push(full);
        let is_explicit = !found.is_empty() || module.imports.iter().any(|(alias, _)| alias == name);
        for (alias, source) in &module.imports {
            if alias == name {
                found.extend(self.follow(path, source, open));
            } else if alias == "*" && !is_explicit && source[0] != name {
                // A glob of an enum's variants leads to no module.
                if let [Named::Module(source), ..] = &self.follow(path, source, open)[..] {
                    found.extend(self.look_up(source, name, open));
                }
            }
        }
        open.pop();
        found
    }
}

fn name_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(it) => Some(&it.ident),
        Item::Enum(it) => Some(&it.ident),
        Item::Fn(it) => Some(&it.sig.ident),
        Item::Macro(it) => it.ident.as_ref(),
        Item::Static(it) => Some(&it.ident),
        Item::Struct(it) => Some(&it.ident),
        Item::Trait(it) => Some(&it.ident),
        Item::Type(it) => Some(&it.ident),
        _ => None,
    }
}

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, Segments)> {
    match tree {
        UseTree::Path(it) => flatten(&it.tree, &child(prefix, &it.ident.to_string())),
        UseTree::Name(it) if it.ident == "self" => vec![(prefix[prefix.len() - 1].clone(), prefix.to_vec())],
        UseTree::Name(it) => vec![(it.ident.to_string(), child(prefix, &it.ident.to_string()))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), child(prefix, &it.ident.to_string()))],
        UseTree::Glob(_) => vec![("*".into(), prefix.to_vec())],
        UseTree::Group(it) => it.items.iter().flat_map(|tree| flatten(tree, prefix)).collect(),
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let imports = flatten(&item.tree, &[]);
        if matches!(item.vis, Visibility::Inherited) {
            self.used.extend(imports.iter().map(|(_, path)| path.clone()));
        }
        self.imports.extend(imports);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no syntax tree, so any run of names that `::` joins counts as a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut marks) = (Segments::new(), String::new());
        for token in tokens.clone() {
            match token {
                TokenTree::Punct(mark) => {
                    marks.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if marks == "::" => path.push(name.to_string()),
                TokenTree::Ident(name) if marks != "." => {
                    self.used.insert(std::mem::replace(&mut path, vec![name.to_string()]));
                }
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
            marks.clear();
        }
        self.used.insert(path);
    }

    fn visit_attribute(&mut self, _: &syn::Attribute) {}
}
