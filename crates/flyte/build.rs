//! Generates the protobuf types. The compiler is a Rust library, so no protoc is needed.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).open_files(["admin.proto", "executions.proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.pb"), compiler.encode_file_descriptor_set())?;
    // Ordered maps make equal values encode to equal bytes, which cache keys rely on.
    prost_build::Config::new().btree_map(["."]).enable_type_names().compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
