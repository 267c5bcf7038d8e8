//! Generates both views of the protocol from the files under `proto/`, with no need of `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

const SERVICES: [&str; 3] =
    ["quotaline/v1/rate_limiter.proto", "quotaline/v1/admin.proto", "envoy/service/ratelimit/v3/rls.proto"];
/// Quotaline is a client of these, so reflection does not list them.
const XDS: [&str; 2] =
    ["envoy/service/discovery/v3/ads.proto", "ratelimit/config/ratelimit/v3/rls_conf.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true).open_files(SERVICES)?;
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    tonic_prost_build::configure()
        .include_file("packages.rs")
        .compile_fds_with_config(compiler.file_descriptor_set(), named())?;

    let wire = out.join("wire");
    fs::create_dir_all(&wire)?;
    named()
        .out_dir(wire)
        .bytes(["."])
        .include_file("packages.rs")
        .compile_fds(wire_view(compiler.file_descriptor_set()))?;

    let xds = out.join("xds");
    fs::create_dir_all(&xds)?;
    tonic_prost_build::configure().out_dir(xds).compile_fds(protox::compile(XDS, ["proto"])?)?;
    Ok(())
}

/// The JSON form of a message is found by its name.
fn named() -> prost_build::Config {
    let mut config = prost_build::Config::new();
    config.enable_type_names();
    config
}

/// The same messages on the wire, with bytes for strings and lists of entries for maps.
fn wire_view(mut files: FileDescriptorSet) -> FileDescriptorSet {
    for file in files.file.iter_mut().filter(|file| file.package() != "google.protobuf") {
        // prost expects a source location for every message, and the entries of maps have none.
        file.source_code_info = None;
        file.message_type.iter_mut().for_each(loosen);
    }
    files
}

fn loosen(message: &mut DescriptorProto) {
    if let Some(options) = &mut message.options {
        options.map_entry = None;
    }
    for field in message.field.iter_mut().filter(|field| field.r#type() == Type::String) {
        field.set_type(Type::Bytes);
    }
    message.nested_type.iter_mut().for_each(loosen);
}
