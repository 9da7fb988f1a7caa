//! The macro that makes a type the plugin of its crate.

/// Exports a type as this crate's plugin. Write one of:
///
/// - `export!(filter: MyFilter);`
/// - `export!(partitioner: MyPartitioner);`
/// - `export!(record_policy: MyPolicy);`
/// - `export!(topic_policy: MyPolicy);`
#[macro_export]
macro_rules! export {
    (filter: $plugin:ty) => {
        $crate::export!(@setup "filter" $plugin);
        $crate::export!(@describe Filter $plugin);
        $crate::export!(@batch "filter" "apply" () $crate::abi::apply::<$plugin>);
    };
    (record_policy: $plugin:ty) => {
        $crate::export!(@setup "record-policy" $plugin);
        $crate::export!(@describe RecordPolicy $plugin);
        $crate::export!(@batch "record-policy" "check" () $crate::abi::check::<$plugin>);
    };
    (partitioner: $plugin:ty) => {
        $crate::export!(@setup "partitioner" $plugin);
        $crate::export!(@describe Partitioner $plugin);
        $crate::export!(@function "partitioner" "uses-position" () -> u32 {
            <$plugin as $crate::Partitioner>::USES_POSITION.into()
        });
        $crate::export!(
            @batch "partitioner" "partition" (partition_count: u32, position: u64)
            $crate::abi::partition::<$plugin>
        );
    };
    (topic_policy: $plugin:ty) => {
        $crate::export!(@setup "topic-policy" $plugin);
        $crate::export!(@describe TopicPolicy $plugin);
        $crate::export!(
            @function "topic-policy" "review" (change: *mut $crate::abi::RawChange)
            -> $crate::abi::Answer {
                // SAFETY: only the host calls an export.
                unsafe { $crate::abi::review::<$plugin>(change) }
            }
        );
    };

    (@setup $kind:literal $plugin:ty) => {
        const _: () = {
            #[cfg_attr(target_arch = "wasm32", unsafe(export_name = "cabi_realloc"))]
            #[allow(dead_code)]
            unsafe extern "C" fn export(old: *mut u8, had: usize, align: usize, size: usize) -> *mut u8 {
                // SAFETY: only the host calls an export.
                unsafe { $crate::abi::reallocate(old, had, align, size) }
            }
        };
        $crate::export!(
            @function $kind "configure" (items: *mut u8, length: usize) -> $crate::abi::Answer {
                // SAFETY: only the host calls an export.
                unsafe { $crate::abi::configure::<$plugin>($crate::abi::List { items: items.cast(), length }) }
            }
        );
    };

    (@describe $kind:ident $plugin:ty) => {
        $crate::export!(@function "description" "parameters" () -> $crate::abi::Answer {
            $crate::abi::parameters(<$plugin as $crate::$kind>::PARAMETERS)
        });
        $crate::export!(@function "description" "validate" (
            has_topic: u32, items: *mut u8, length: usize, is_view: u32, is_compacted: u32
        ) -> $crate::abi::Answer {
            // SAFETY: only the host calls an export.
            let topic = (has_topic != 0).then(|| unsafe { $crate::abi::List { items, length }.into_string() });
            let (topic, is_view, is_compacted) = (topic.as_deref(), is_view != 0, is_compacted != 0);
            let target = $crate::Target { topic, is_view, is_compacted };
            $crate::abi::validate(<$plugin as $crate::$kind>::validate, &target)
        });
    };

    // The ABI passes a `context` and a `batch` as their fields, one after another.
    (@batch $kind:literal $name:literal ($($extra:ident: $type:ty),*) $handler:expr) => {
        $crate::export!(@function $kind $name (
            topic: *mut u8, topic_length: usize, partition: u32,
            principal: *mut u8, principal_length: usize, client: *mut u8, client_length: usize,
            records: *mut u8, records_length: usize, count: u32,
            base_offset: i64, base_timestamp: i64, append_time: i64 $(, $extra: $type)*
        ) -> $crate::abi::Answer {
            let list = |items, length| $crate::abi::List::<u8> { items, length };
            // SAFETY: only the host calls an export.
            let (topic, principal, client_id, records) = unsafe {(
                &list(topic, topic_length).into_string(),
                &list(principal, principal_length).into_string(),
                &list(client, client_length).into_string(),
                &list(records, records_length).into_vec(),
            )};
            $handler(
                &$crate::Context { topic, partition, principal, client_id },
                $crate::abi::Batch { records, count, base_offset, base_timestamp, append_time }
                $(, $extra)*
            )
        });
    };

    // Native linkers refuse these names, and a native build is only for tests.
    (@function $kind:literal $name:literal ($($params:tt)*) -> $answer:ty $body:block) => {
        const _: () = {
            #[cfg_attr(
                target_arch = "wasm32",
                unsafe(export_name = concat!("tidegate:plugin/", $kind, "@1.1.0#", $name))
            )]
            #[allow(dead_code)]
            unsafe extern "C" fn export($($params)*) -> $answer $body
        };
    };
}
