#include "formats/choose.h"

#include "contract/checked.h"
#include "contract/text.h"
#include "formats/paths.h"
#include "formats/sniff.h"

#include <stdlib.h>
#include <string.h>

/* A million files cannot all be opened, so those with one suffix are taken to be alike, and a few
 * speak for them. A file that then differs fails to parse. */
enum {
    MAX_GROUPS = 64,
    MAX_SAMPLES = 16,
    MAX_IGNORED_LISTED = 20
};

static const struct {
    const char *format;
    const char *label;
} contents[WS_CONTENT_COUNT] = {
    [WS_CONTENT_UNKNOWN] = {"folder", "of no known format"},
    [WS_CONTENT_TEXT] = {"text", "text"},
    [WS_CONTENT_CSV] = {"csv", "CSV"},
    [WS_CONTENT_JSON] = {"jsonl", "JSON"},
    [WS_CONTENT_IMAGE] = {"folder", "an image"},
    [WS_CONTENT_MEDIA] = {"folder", "a media file"},
    [WS_CONTENT_PACKED] = {"folder", "compressed"},
    [WS_CONTENT_NPY] = {"npy", "npy"},
    [WS_CONTENT_NPZ] = {"npz", "npz"},
    [WS_CONTENT_TFRECORD] = {"tfrecord", "TFRecord"},
    [WS_CONTENT_TAR] = {"tar", "tar"},
    [WS_CONTENT_MEGATRON] = {"megatron", "Megatron data"},
    [WS_CONTENT_PARQUET] = {"parquet", "Parquet"},
    [WS_CONTENT_ARROW] = {"arrow", "Arrow IPC"},
    [WS_CONTENT_ARRAY_RECORD] = {"array_record", "ArrayRecord"},
};

struct group {
    struct ws_suffix suffix;
    enum ws_content content;
    bool settled;
    unsigned samples;
    const struct ws_file *first;
    bool named;    /* the user gave one of its files by name or pattern */
    bool required; /* one of its files is not a stray */
    uint64_t bytes;
};

struct survey {
    struct group groups[MAX_GROUPS];
    size_t count;
    struct ws_example_evidence evidence;
    bool saw_features;
    bool saw_dataset_info;
    uint8_t head[WS_SNIFF_BYTES];
};

static bool has_option(const struct ws_source *source, const char *key)
{
    const json_t *value = json_object_get(source->options, key);
    return value && !json_is_null(value);
}

static int find_named(const char *name, const struct ws_format **out, struct ws_error *err)
{
    *out = ws_format_find(name);
    if (*out)
        return 0;
    for (size_t i = 0; i < WS_CONTENT_COUNT; i++)
        if (strcmp(name, contents[i].format) == 0)
            return ws_fail(err, WS_NEEDS_PYTHON,
                           "format \"%s\" is read by the Python package. Use warmset.load or "
                           "`python -m warmset load`.",
                           name);
    return ws_fail(err, WS_INVALID,
                   "there is no format \"%.64s\". Use npy, npz, tfrecord, example, "
                   "sequence_example, tfds, tar, folder, flat, megatron, text, parquet, arrow, "
                   "csv, jsonl or array_record.",
                   name);
}

/* The format that the options ask for or imply, or NULL. */
static const char *asked_format(const struct ws_source *source)
{
    if (has_option(source, "format")) {
        const char *name = json_string_value(json_object_get(source->options, "format"));
        return name ? name : "";
    }
    return has_option(source, "classes") ? "folder" : NULL;
}

static bool is_shard_content(enum ws_content content)
{
    return content >= WS_CONTENT_NPY;
}

/* Whether a walk found this file, and its name says that it only describes the data. */
static bool may_be_stray(const struct ws_file *file, struct ws_suffix suffix)
{
    static const char *const names[] = {"LICENSE", "LICENCE",  "COPYING",   "NOTICE",
                                        "MD5SUMS", "CHECKSUM", "SHA256SUMS"};
    if (!file->root_bytes)
        return false;
    for (size_t i = 0; i < WS_COUNT_OF(names); i++)
        if (strncmp(ws_base_name(file->path), names[i], strlen(names[i])) == 0)
            return true;
    return ws_suffix_in(suffix, " json jsonl txt csv tsv md rst yaml yml toml ini cfg xml html log "
                                "py sh ipynb pkl pbtxt idx index tfindex crc md5 sha1 sha256 lock "
                                "db ");
}

/* Content comes first. A name only tells kinds of text apart, or speaks for a damaged shard, so
 * that its own parser says what is wrong. `*sure` is false if another file might tell more. */
static enum ws_content identify(struct ws_suffix suffix, const uint8_t *head, size_t bytes,
                                bool *sure)
{
    enum ws_content found = ws_sniff_content(head, bytes);
    enum ws_content named = ws_suffix_content(suffix);
    struct ws_error ignored;
    if (ws_format_explain(head, bytes, &ignored))
        found = WS_CONTENT_UNKNOWN;
    *sure = found > WS_CONTENT_TEXT;
    if (*sure)
        return found;
    return named != WS_CONTENT_UNKNOWN ? named : found;
}

static void sample(struct survey *survey, struct group *group, const struct ws_file *file)
{
    if (ws_megatron_has_index(file->path)) {
        group->content = WS_CONTENT_MEGATRON;
        group->settled = true;
        return;
    }
    bool sure;
    size_t bytes = ws_sniff_file(file->path, survey->head);
    enum ws_content content = identify(group->suffix, survey->head, bytes, &sure);
    if (sure || group->content == WS_CONTENT_UNKNOWN) {
        group->content = content;
        group->first = sure ? file : group->first;
    }
    if (content == WS_CONTENT_TFRECORD) {
        ws_sniff_records(survey->head, bytes, &survey->evidence);
        sure = survey->evidence.features || survey->evidence.other;
    }
    /* A shard that is empty once inflated says nothing, and there can be many. */
    group->samples += bytes || file->bytes > 64;
    group->settled = sure || group->samples == MAX_SAMPLES;
}

static void survey_file(struct survey *survey, const struct ws_file *file)
{
    struct ws_suffix suffix = ws_suffix_of(file->path);
    struct group *group = survey->groups;
    while (group < survey->groups + survey->count && strcmp(group->suffix.text, suffix.text) != 0)
        group++;
    if (group == survey->groups + MAX_GROUPS)
        return;
    if (group == survey->groups + survey->count) {
        *group = (struct group){suffix, ws_suffix_content(suffix), .first = file};
        survey->count++;
    }
    group->bytes += file->bytes;
    group->named |= !file->root_bytes;
    group->required = group->required || !may_be_stray(file, suffix);
    survey->saw_features |= strcmp(ws_base_name(file->path), "features.json") == 0;
    survey->saw_dataset_info |= strcmp(ws_base_name(file->path), "dataset_info.json") == 0;
    if (!group->settled && file->bytes)
        sample(survey, group, file);
}

static bool is_tfds(const struct survey *survey)
{
    return survey->saw_features && survey->saw_dataset_info;
}

/* Data outranks what may only describe it, and what is recognised outranks what is not. */
static unsigned rank(const struct group *group)
{
    bool required = group->required || is_shard_content(group->content);
    bool known = group->content > WS_CONTENT_JSON;
    return (required ? 2U : 0U) + (required && known);
}

static const struct group *find_leader(const struct survey *survey)
{
    const struct group *leader = survey->groups;
    for (const struct group *group = leader; group < survey->groups + survey->count; group++)
        if (rank(group) > rank(leader) ||
            (rank(group) == rank(leader) && group->bytes > leader->bytes))
            leader = group;
    return leader;
}

static bool conflicts(const struct survey *survey, const struct group *leader,
                      const struct group *group)
{
    if (strcmp(contents[group->content].format, contents[leader->content].format) == 0)
        return false;
    if (is_shard_content(group->content))
        return true;
    /* It may be a damaged shard, which on_error decides about. */
    if (group->content == WS_CONTENT_UNKNOWN || !group->suffix.text[0])
        return false;
    if (is_tfds(survey) && leader->content == WS_CONTENT_TFRECORD)
        return false;
    if (group->content == WS_CONTENT_IMAGE && is_shard_content(leader->content))
        return group->named;
    return group->required;
}

static int fail_unknown(const char *path, enum ws_content content, const uint8_t *head,
                        size_t bytes, struct ws_error *err)
{
    if (content == WS_CONTENT_PACKED)
        ws_error_set(err, WS_BAD_DATA,
                     "it is compressed with zstd, xz, lz4 or bzip2, and only gzip and zlib are "
                     "read. Decompress it first.");
    else if (!ws_format_explain(head, bytes, err))
        ws_error_set(err, WS_BAD_DATA,
                     "%s. Give dtype= for a flat array of numbers, format= to name its format, or "
                     "reader= to read it with your own function.",
                     bytes ? "its format is not recognised"
                           : "it is empty or unreadable, and its name does not tell its format");
    return ws_fail_at(err, "%s", path);
}

static const char *records_format(const struct ws_source *source,
                                  struct ws_example_evidence evidence)
{
    bool parsed = has_option(source, "features") || (evidence.features && !evidence.other);
    if (!parsed)
        return "tfrecord";
    return evidence.lists ? "sequence_example" : "example";
}

/* Texts sorted into several subfolders are documents with labels, not shards of lines. */
static bool lie_in_classes(const struct ws_files *files)
{
    struct ws_name first = {0};
    bool several = false;
    for (size_t i = 0; i < files->count; i++) {
        const struct ws_file *file = &files->items[i];
        struct ws_name folder = ws_first_folder(file->path, file->root_bytes);
        if (!file->root_bytes || !folder.bytes)
            return false;
        first = i ? first : folder;
        several |= ws_name_compare(&first, &folder) != 0;
    }
    return several;
}

static int choose_surveyed(const struct ws_source *source, struct survey *survey,
                           const struct ws_format **out, struct ws_error *err)
{
    const struct group *leader = find_leader(survey);
    enum ws_content content = leader->content;
    const char *path = leader->first->path;
    if (has_option(source, "dtype") &&
        (!is_shard_content(content) || content == WS_CONTENT_MEGATRON))
        return find_named("flat", out, err);
    for (const struct group *group = survey->groups; group < survey->groups + survey->count;
         group++)
        if (conflicts(survey, leader, group))
            return ws_fail(err, WS_SCHEMA,
                           "the files are of mixed formats: %s is %s, but %s is %s. Load one "
                           "format at a time, with a pattern such as *.%s, or say "
                           "format=\"folder\" to keep each file whole.",
                           path, contents[content].label, group->first->path,
                           contents[group->content].label,
                           leader->suffix.text[0] ? leader->suffix.text : "npz");
    bool is_collection = !leader->named && !ws_suffix_in(leader->suffix, " bin ");
    if (content == WS_CONTENT_PACKED || (content == WS_CONTENT_UNKNOWN && !is_collection))
        return fail_unknown(path, content, survey->head, ws_sniff_file(path, survey->head), err);
    const char *name = contents[content].format;
    if (content == WS_CONTENT_TFRECORD)
        name = is_tfds(survey) || has_option(source, "split")
                   ? "tfds"
                   : records_format(source, survey->evidence);
    if (content == WS_CONTENT_TEXT && lie_in_classes(&source->shards))
        name = "folder";
    return find_named(name, out, err) ? ws_fail_at(err, "%s", path) : 0;
}

int ws_format_choose(const struct ws_source *source, const struct ws_format **out,
                     struct ws_error *err)
{
    const char *asked = asked_format(source);
    if (asked)
        return find_named(asked, out, err);
    if (!source->shards.count)
        return ws_fail(err, WS_NOT_FOUND, "there are no files to load");
    struct survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return ws_fail(err, WS_NO_MEMORY, "no memory left to examine the files");
    for (size_t i = 0; i < source->shards.count; i++)
        survey_file(survey, &source->shards.items[i]);
    int rc = choose_surveyed(source, survey, out, err);
    free(survey);
    return rc;
}

int ws_format_choose_fed(const struct ws_source *source, const char *path, const uint8_t *head,
                         size_t head_bytes, const struct ws_format **out, struct ws_error *err)
{
    const char *asked = asked_format(source);
    if (asked)
        return find_named(asked, out, err);
    bool sure;
    head_bytes = ws_min(head_bytes, WS_SNIFF_BYTES);
    enum ws_content content = identify(ws_suffix_of(path), head, head_bytes, &sure);
    if (has_option(source, "dtype") && !is_shard_content(content))
        return find_named("flat", out, err);
    if (content == WS_CONTENT_UNKNOWN || content == WS_CONTENT_PACKED)
        return fail_unknown(path, content, head, head_bytes, err);
    if (content != WS_CONTENT_TFRECORD)
        return find_named(contents[content].format, out, err);
    struct ws_example_evidence evidence = {0};
    ws_sniff_records(head, head_bytes, &evidence);
    return find_named(records_format(source, evidence), out, err);
}

/* Among documents, a text is data if it lies where the others do: in a class's folder. */
static bool is_stray(const struct ws_file *file, const char *format, bool among_documents)
{
    struct ws_suffix suffix = ws_suffix_of(file->path);
    enum ws_content content = ws_suffix_content(suffix);
    bool whole_files = strcmp(format, "folder") == 0;
    if (content == WS_CONTENT_IMAGE)
        return file->root_bytes && !whole_files;
    if (!may_be_stray(file, suffix))
        return false;
    if (whole_files)
        return !among_documents || !ws_first_folder(file->path, file->root_bytes).bytes;
    return content != WS_CONTENT_TEXT || strcmp(format, "text") != 0 ||
           may_be_stray(file, (struct ws_suffix){{0}});
}

static int note_ignored(json_t *metadata, const char *path, struct ws_error *err)
{
    json_t *list = json_object_get(metadata, "ignored");
    if (!list && json_object_set_new(metadata, "ignored", json_array()) == 0)
        list = json_object_get(metadata, "ignored");
    if (json_array_size(list) < MAX_IGNORED_LISTED &&
        json_array_append_new(list, ws_json_from_bytes(path)) != 0)
        return ws_fail(err, WS_NO_MEMORY, "no memory left to list the files");
    return 0;
}

int ws_format_drop_strays(struct ws_source *source, const struct ws_format *format,
                          struct ws_error *err)
{
    struct ws_files *files = &source->shards;
    bool among_documents = true;
    for (size_t i = 0; i < files->count && among_documents; i++)
        among_documents = may_be_stray(&files->items[i], ws_suffix_of(files->items[i].path));
    size_t strays = 0;
    for (size_t i = 0; i < files->count; i++)
        strays += is_stray(&files->items[i], format->name, among_documents);
    /* These two know their own companions. */
    bool sorts_itself = strcmp(format->name, "tfds") == 0 || strcmp(format->name, "megatron") == 0;
    if (!strays || strays == files->count)
        return 0;
    int rc = 0;
    for (size_t i = 0; i < files->count && !rc; i++) {
        if (!is_stray(&files->items[i], format->name, among_documents))
            continue;
        if (!sorts_itself)
            rc = note_ignored(source->metadata, files->items[i].path, err);
        ws_files_mark_dropped(files, i);
    }
    ws_files_sweep(files);
    return rc;
}
