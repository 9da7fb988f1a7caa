//! The functions that the host gives a plugin.

use std::sync::Arc;

use tidegate_plugin_api::{Failure, Schema, Schemas, Unreachable};
use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower, WasmStr};
use wasmtime::{Engine, Result, StoreContextMut};

use crate::answers::Remark;
use crate::log::shorten;
use crate::sandbox::Sandbox;
use crate::{contract, wit};

pub(crate) fn linker(engine: &Engine) -> Result<Linker<Sandbox>> {
    let mut linker = Linker::<Sandbox>::new(engine);
    let name = |interface| contract::interface(interface, contract::VERSION);
    add_host(linker.instance(&name("host"))?)?;
    add_schemas(linker.instance(&name("schemas"))?)?;
    add_secrets(linker.instance(&name("secrets"))?)?;
    linker.instance(&name("identity"))?.func_wrap("claims", |store, (): ()| {
        Ok((store.data().call.claims.as_deref().unwrap_or("{}").to_owned(),))
    })?;
    add_remarks(linker.instance(&name("remarks"))?)?;
    Ok(linker)
}

fn read(store: &StoreContextMut<Sandbox>, text: &WasmStr) -> String {
    text.to_str(store).map_or_else(|_| "(not valid text)".into(), |text| shorten(&text))
}

fn add_host(mut host: LinkerInstance<Sandbox>) -> Result<()> {
    host.func_wrap("log", |store, (level, message): (wit::Level, WasmStr)| {
        store.data().shared.log.write(level.into(), || read(&store, &message));
        Ok(())
    })?;
    host.func_wrap("abort", |store, (message,): (WasmStr,)| -> Result<()> {
        Err(Failure::Trap(read(&store, &message)).into())
    })
}

fn add_schemas(mut schemas: LinkerInstance<Sandbox>) -> Result<()> {
    fn lower(found: Option<Arc<Schema>>) -> Option<wit::Schema> {
        found.as_deref().map(wit::Schema::from)
    }
    add_lookup(&mut schemas, "by-id", |registry, (id,): (u32,)| async move {
        registry.by_id(id).await.map(lower)
    })?;
    add_lookup(&mut schemas, "by-guid", |registry, (guid,): (Vec<u8>,)| async move {
        let Ok(guid) = guid.try_into() else { return Ok(None) };
        registry.by_guid(guid).await.map(lower)
    })?;
    add_lookup(&mut schemas, "versions", |registry, (subject,): (String,)| async move {
        registry.versions(&subject).await
    })?;
    add_lookup(
        &mut schemas,
        "is-live-version",
        |registry, (subject, id): (String, u32)| async move {
            registry.is_live_version(&subject, id).await
        },
    )?;
    schemas
        .func_wrap("values-are-valid", |store, (): ()| Ok((store.data().call.has_valid_values,)))?;
    schemas.func_wrap("viewed-topic", |store, (): ()| {
        Ok((store.data().shared.environment.viewed_topic.as_deref().map(String::from),))
    })
}

/// A registry that is out of reach ends the call, so that no plugin can take it for an answer.
fn add_lookup<Input, Output, Answer>(
    schemas: &mut LinkerInstance<Sandbox>,
    name: &str,
    look_up: fn(Arc<dyn Schemas>, Input) -> Answer,
) -> Result<()>
where
    Input: ComponentNamedList + Lift + 'static,
    Output: Lower + 'static,
    Answer: Future<Output = Result<Output, Unreachable>> + Send + 'static,
{
    schemas.func_wrap_async(name, move |mut store, input| {
        let answer = look_up(store.data().shared.environment.schemas.clone(), input);
        Box::new(async move {
            let answer = store.data_mut().wait_for(answer).await?;
            Ok((answer.map_err(|why| Failure::Unavailable(why.to_string()))?,))
        })
    })
}

fn add_secrets(mut secrets: LinkerInstance<Sandbox>) -> Result<()> {
    secrets.func_wrap("keyed-hash", |store, (secret, data): (String, Vec<u8>)| {
        let hash = store.data().shared.environment.secrets.keyed_hash(&secret, &data);
        let missing = || Failure::Unavailable(format!("there is no secret {:?}", shorten(&secret)));
        Ok((hash.ok_or_else(missing)?.to_vec(),))
    })
}

fn add_remarks(mut remarks: LinkerInstance<Sandbox>) -> Result<()> {
    remarks.func_wrap("replace-key", |mut store, (index, key): (u32, Vec<u8>)| {
        Ok(store.data_mut().remarks.add(index, Remark::Key(key)).map_err(Failure::BadAnswer)?)
    })?;
    remarks.func_wrap("mark-unreadable", |mut store, (index, reason): (u32, WasmStr)| {
        let remark = Remark::Unreadable(read(&store, &reason));
        Ok(store.data_mut().remarks.add(index, remark).map_err(Failure::BadAnswer)?)
    })
}
