//! Generates the messages, and an `Rpc` for each method. The compiler is a Rust library, so no protoc is needed.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

use prost_build::{Method, Service, ServiceGenerator};

/// The messages that packages and workflows use too. `berth_flyte` has their types.
const SHARED: &str = "../flyte/proto";

struct Rpcs;

impl ServiceGenerator for Rpcs {
    fn generate(&mut self, Service { package, proto_name: service, methods, .. }: Service, code: &mut String) {
        for Method { proto_name: name, input_type, output_type, .. } in methods {
            let _ = writeln!(
                code,
                "impl super::Rpc for {input_type} {{
                    const METHOD: &str = \"{name}\";
                    const PATH: &str = \"/{package}.{service}/{name}\";
                    type Response = {output_type};
                }}"
            );
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto\ncargo::rerun-if-changed={SHARED}");
    let mut compiler = protox::Compiler::new(["proto", SHARED])?;
    compiler.include_imports(true).open_files(["services.proto", "status.proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.pb"), compiler.encode_file_descriptor_set())?;

    let (files, mut config) = (compiler.file_descriptor_set(), prost_build::Config::new());
    config.extern_path(".flyteidl.core", "::berth_flyte::proto");
    for message in files.file.iter().filter(|file| file.name() == "admin.proto").flat_map(|file| &file.message_type) {
        let name = message.name();
        config.extern_path(format!(".flyteidl.admin.{name}"), format!("::berth_flyte::proto::admin::{name}"));
    }
    config.btree_map(["."]).enable_type_names().service_generator(Box::new(Rpcs)).compile_fds(files)?;
    Ok(())
}
