// The part of file.h that works on names.

#include <algorithm>
#include <cctype>

#include "common/core/error.h"
#include "common/core/file.h"
#include "common/core/storage/storage.h"
#include "common/core/text.h"

namespace oarlock {

void refuse_unknown_url(const Path& path) {
  if (is_url(path)) return;
  const std::string& text = path.native();
  const size_t first_letter = std::min(text.find_first_not_of(" \t"), text.size());
  if (text.starts_with("s3//") || is_url(text.substr(first_letter)))
    throw InputError("{} is nearly a URL; write s3://BUCKET/PATH", quote(text));
  const auto is_scheme = [](const std::string& name) {
    return name.size() > 2 && name.back() == ':' && std::isalpha(name[0] & 0xFF) != 0 &&
           std::all_of(name.begin(), name.end() - 1, [](unsigned char c) {
             return std::isalnum(c) != 0 || c == '+' || c == '-' || c == '.';
           });
  };
  // By now the path may have been made absolute, and its two slashes joined.
  Path above;
  for (const Path& name : path) {
    const bool first = above.empty();
    above /= name;
    if (!is_scheme(name) || above == path) continue;
    if (first || !path_exists(above) ||
        path.native().find(name.native() + "//") != std::string::npos) {
      throw InputError("{} is a URL, and Oarlock takes only paths and s3://BUCKET/PATH",
                       path.string());
    }
  }
}

void require_local(const Path& path, std::string_view what) {
  refuse_unknown_url(path);
  if (is_url(path)) throw InputError("{}: {} is a URL; name a local path", what, path.string());
}

Path absolute_path(const Path& path) {
  if (!is_url(path)) return std::filesystem::absolute(path);
  const size_t slash = path.native().find('/');
  std::string rest = Path(path.native().substr(slash)).lexically_normal().relative_path();
  if (rest.ends_with('/')) rest.pop_back();
  return path.native().substr(0, slash) + "//" + rest;
}

Path canonical_path(const Path& path) {
  return is_url(path) ? absolute_path(path)
                      : std::filesystem::weakly_canonical(absolute_path(path));
}

Path path_from(const Path& base, const Path& path) { return is_url(path) ? path : base / path; }

bool is_same_file(const Path& one, const Path& other) {
  if (is_url(one) != is_url(other)) return false;
  std::error_code absent;
  return is_url(one) ? absolute_path(one) == absolute_path(other)
                     : std::filesystem::equivalent(one, other, absent);
}

bool path_exists(const Path& path) {
  if (is_url(path)) return file_info(path) || is_folder(path);
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

}  // namespace oarlock
