//! The files that serializers import without registering them, apart from `google/protobuf`.
//! Only their names, numbers and types matter here.

/// The text of such a file.
pub(super) fn source(path: &str) -> Option<String> {
    let (folder, name) = path.strip_suffix(".proto")?.rsplit_once('/')?;
    let body = match folder {
        "google/type" => google_type(name)?,
        _ => confluent(folder, name)?,
    };
    Some(format!("syntax = \"proto3\"; package {}; {body}", folder.replace('/', ".")))
}

fn google_type(name: &str) -> Option<String> {
    let import = |file| format!("import \"google/protobuf/{file}.proto\";");
    Some(match name {
        "calendar_period" => numbered(
            "enum CalendarPeriod",
            "CALENDAR_PERIOD_UNSPECIFIED;DAY;WEEK;FORTNIGHT;MONTH;QUARTER;HALF;YEAR",
        ),
        "color" => {
            let fields = "float red;float green;float blue;google.protobuf.FloatValue alpha";
            import("wrappers") + &numbered("message Color", fields)
        }
        "date" => numbered("message Date", "int32 year;int32 month;int32 day"),
        "datetime" => {
            import("duration")
                + "message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; \
                   int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7; \
                   oneof time_offset { google.protobuf.Duration utc_offset = 8; \
                   TimeZone time_zone = 9; } }"
                + &numbered("message TimeZone", "string id;string version")
        }
        "dayofweek" => numbered(
            "enum DayOfWeek",
            "DAY_OF_WEEK_UNSPECIFIED;MONDAY;TUESDAY;WEDNESDAY;THURSDAY;FRIDAY;SATURDAY;SUNDAY",
        ),
        "decimal" => numbered("message Decimal", "string value"),
        "expr" => numbered(
            "message Expr",
            "string expression;string title;string description;string location",
        ),
        "fraction" => numbered("message Fraction", "int64 numerator;int64 denominator"),
        "interval" => {
            let fields = "google.protobuf.Timestamp start_time;google.protobuf.Timestamp end_time";
            import("timestamp") + &numbered("message Interval", fields)
        }
        "latlng" => numbered("message LatLng", "double latitude;double longitude"),
        "localized_text" => numbered("message LocalizedText", "string text;string language_code"),
        "money" => numbered("message Money", "string currency_code;int64 units;int32 nanos"),
        "month" => numbered(
            "enum Month",
            "MONTH_UNSPECIFIED;JANUARY;FEBRUARY;MARCH;APRIL;MAY;JUNE;JULY;AUGUST;SEPTEMBER;\
             OCTOBER;NOVEMBER;DECEMBER",
        ),
        "phone_number" => format!(
            "message PhoneNumber {{ {} oneof kind {{ string e164_number = 1; \
             ShortCode short_code = 2; }} string extension = 3; }}",
            numbered("message ShortCode", "string region_code;string number")
        ),
        "postal_address" => numbered(
            "message PostalAddress",
            "int32 revision;string region_code;string language_code;string postal_code;\
             string sorting_code;string administrative_area;string locality;string sublocality;\
             repeated string address_lines;repeated string recipients;string organization",
        ),
        "quaternion" => numbered("message Quaternion", "double x;double y;double z;double w"),
        "timeofday" => {
            numbered("message TimeOfDay", "int32 hours;int32 minutes;int32 seconds;int32 nanos")
        }
        _ => return None,
    })
}

fn confluent(folder: &str, name: &str) -> Option<String> {
    Some(match (folder, name) {
        ("confluent/type", "decimal") => {
            numbered("message Decimal", "bytes value;uint32 precision;int32 scale")
        }
        ("confluent/type", "variant") => numbered("message Variant", "bytes metadata;bytes value"),
        ("confluent/types", "decimal") => "import public \"confluent/type/decimal.proto\";".into(),
        ("confluent", "meta") => {
            let extensions = [
                ("File", "file"),
                ("Message", "message"),
                ("Field", "field"),
                ("Enum", "enum"),
                ("EnumValue", "enum_value"),
            ];
            let extensions = extensions.map(|(target, name)| {
                format!("extend google.protobuf.{target}Options {{ Meta {name}_meta = 1088; }}")
            });
            let meta =
                "string doc;map<string, string> params;repeated string tags;repeated Rule rules";
            "import \"google/protobuf/descriptor.proto\";".to_owned()
                + &numbered("message Meta", meta)
                + &numbered("message Rule", "string name;string doc;string expr;string sql")
                + &extensions.concat()
        }
        _ => return None,
    })
}

/// A message or an enum whose members have consecutive numbers.
fn numbered(heading: &str, members: &str) -> String {
    let first = usize::from(heading.starts_with("message"));
    let members = members.split(';').zip(first..).map(|(it, number)| format!("{it} = {number};"));
    format!("{heading} {{ {} }}", members.collect::<String>())
}
