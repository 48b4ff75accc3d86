#include "common/core/storage/xml.h"

#define BOOST_BIND_GLOBAL_PLACEHOLDERS
#include <boost/property_tree/xml_parser.hpp>
#include <sstream>

namespace oarlock {
namespace {

XmlElement element_of(const boost::property_tree::ptree::value_type& node) {
  XmlElement element{node.first, node.second.data()};
  for (const auto& child : node.second) {
    if (!child.first.starts_with('<')) element.children.push_back(element_of(child));
  }
  return element;
}

}  // namespace

XmlElement XmlElement::parse(const std::string& text) {
  // S3 sends white space to keep a slow request alive.
  std::istringstream stream(text.substr(std::min(text.find('<'), text.size())));
  boost::property_tree::ptree document;
  try {
    read_xml(stream, document, boost::property_tree::xml_parser::no_comments);
  } catch (const boost::property_tree::xml_parser_error&) {
    return {};
  }
  return document.empty() ? XmlElement() : element_of(document.front());
}

std::string XmlElement::find(std::string_view wanted) const {
  for (const XmlElement& child : children) {
    std::string found = child.name == wanted ? child.text : child.find(wanted);
    if (!found.empty()) return found;
  }
  return "";
}

}  // namespace oarlock
