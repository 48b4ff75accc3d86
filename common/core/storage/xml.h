#pragma once

#include <string>
#include <vector>

namespace oarlock {

// An element of the XML in which AWS answers. Attributes are left out.
struct XmlElement {
  // The root element, or one without a name if `text` is not XML.
  static XmlElement parse(const std::string& text);

  // The text of the first element of this name at any depth, or an empty one.
  std::string find(std::string_view wanted) const;

  std::string name;
  std::string text;
  std::vector<XmlElement> children;
};

}  // namespace oarlock
