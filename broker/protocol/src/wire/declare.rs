/// Declares structs and derives their [`Wire`](crate::wire::Wire) codecs.
///
/// A field is `name: Type`, then optionally the versions that have it in brackets, `null N` for
/// the first version in which it may be null, and `= default`. Tagged fields follow in a `+ tagged`
/// block, and are sent only when they differ from their default.
///
/// ```
/// tidegate_protocol::wire_structs! {
///     Greeting {
///         text: Option<String> [..] null 1,
///         volume: i32 [2..] = 11,
///     } + tagged {
///         0 => language: String [3..],
///     }
/// }
/// assert_eq!(Greeting::default().volume, 11);
/// ```
#[macro_export]
macro_rules! wire_structs {
    ($(
        $(#[$doc:meta])*
        $name:ident {
            $($field:ident: $type:ty $([$versions:expr] $(null $null:literal)?)? $(= $default:expr)?,)*
        } $(+ tagged {
            $($tag:literal => $tag_field:ident: $tag_type:ty [$tag_versions:expr] $(= $tag_default:expr)?,)*
        })?
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $(pub $field: $type,)*
            $($(pub $tag_field: $tag_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: $crate::wire_structs!(@default $type $(, $default)?),)*
                    $($($tag_field: $crate::wire_structs!(@default $tag_type $(, $tag_default)?),)*)?
                }
            }
        }

        impl $crate::wire::Nullable for $name {}

        // Which variables are used depends on the kinds of field that the struct has.
        #[allow(unused_variables, unused_mut)]
        impl $crate::wire::Wire for $name {
            fn decode(
                decoder: &mut $crate::wire::Decoder<'_>,
            ) -> Result<Self, $crate::wire::DecodeError> {
                let version = decoder.version().number;
                let mut value = Self {
                    $($field: if $crate::wire_structs!(@present version $(, $versions)?) {
                        decoder.read()?
                    } else {
                        $crate::wire_structs!(@default $type $(, $default)?)
                    },)*
                    $($($tag_field: $crate::wire_structs!(@default $tag_type $(, $tag_default)?),)*)?
                };
                decoder.tagged_fields(|tag, decoder| {
                    $($(if tag == $tag && $crate::wire_structs!(@present version, $tag_versions) {
                        value.$tag_field = decoder.read()?;
                    })*)?
                    Ok(())
                })?;
                Ok(value)
            }

            fn encode(&self, encoder: &mut $crate::wire::Encoder<'_>) {
                let version = encoder.version().number;
                $(if $crate::wire_structs!(@present version $(, $versions)?) {
                    $crate::wire_structs!(@encode encoder, self.$field $($(, $null)?)?);
                })*
                $($(let $tag_field = $crate::wire_structs!(@present version, $tag_versions)
                    && self.$tag_field != $crate::wire_structs!(@default $tag_type $(, $tag_default)?);)*)?
                encoder.tagged_count(0 $($(+ usize::from($tag_field))*)?);
                $($(if $tag_field {
                    encoder.tagged_field($tag, &self.$tag_field);
                })*)?
            }
        }
    )*};
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
    (@present $version:ident) => { true };
    (@present $version:ident, $versions:expr) => {
        ::std::ops::RangeBounds::<i16>::contains(&$versions, &$version)
    };
    (@encode $encoder:ident, $value:expr) => { $crate::wire::Wire::encode(&$value, $encoder) };
    (@encode $encoder:ident, $value:expr, $null:literal) => { $encoder.null_since(&$value, $null) };
}
