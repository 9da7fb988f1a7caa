//! Lists the console's files, so that the binary holds each one that is in the folder.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const FOLDER: &str = "console";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut files = Vec::new();
    collect(Path::new(FOLDER), &mut files)?;
    files.sort();
    let mut list = String::from("&[\n");
    for path in files.iter().filter_map(|path| path.to_str()) {
        let name = &path[FOLDER.len() + 1..];
        let text = format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))"#);
        writeln!(list, "({name:?}, {text}),").map_err(io::Error::other)?;
    }
    let out = PathBuf::from(env::var("OUT_DIR").map_err(io::Error::other)?);
    fs::write(out.join("console_files.rs"), list + "]")
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        match path.extension().and_then(|it| it.to_str()) {
            _ if path.is_dir() => collect(&path, files)?,
            Some("js" | "css" | "html" | "svg") => files.push(path),
            _ => {}
        }
    }
    Ok(())
}
