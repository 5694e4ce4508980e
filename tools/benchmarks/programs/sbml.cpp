// Reads a model of a reaction, validates it, and prints it as each of several
// converters leaves it.
#include <iostream>
#include <sbml/SBMLTypes.h>
#include <sbml/conversion/ConversionProperties.h>

static const char model[] =
    "<?xml version='1.0' encoding='UTF-8'?>"
    "<sbml xmlns='http://www.sbml.org/sbml/level3/version1/core' level='3'"
    " version='1' comp:required='true'"
    " xmlns:comp='http://www.sbml.org/sbml/level3/version1/comp/version1'>"
    "<model id='tissue'><comp:listOfSubmodels>"
    "<comp:submodel comp:id='left' comp:modelRef='cell'/>"
    "<comp:submodel comp:id='right' comp:modelRef='cell'/>"
    "</comp:listOfSubmodels></model>"
    "<comp:listOfModelDefinitions><comp:modelDefinition id='cell'>"
    "<listOfCompartments><compartment id='inside' size='1' constant='true'"
    " spatialDimensions='3'/></listOfCompartments>"
    "<listOfSpecies><species id='sugar' compartment='inside' initialAmount='5'"
    " hasOnlySubstanceUnits='false' boundaryCondition='false'"
    " constant='false'/></listOfSpecies>"
    "<listOfReactions><reaction id='decay' reversible='false' fast='false'>"
    "<listOfReactants><speciesReference species='sugar' stoichiometry='1'"
    " constant='true'/></listOfReactants>"
    "<kineticLaw><math xmlns='http://www.w3.org/1998/Math/MathML'>"
    "<apply><times/><ci>rate</ci><ci>sugar</ci></apply></math>"
    "<listOfLocalParameters><localParameter id='rate' value='0.25'/>"
    "</listOfLocalParameters></kineticLaw></reaction></listOfReactions>"
    "</comp:modelDefinition></comp:listOfModelDefinitions></sbml>";

int main() {
  SBMLDocument *document = readSBMLFromString(model);
  std::cout << document->checkConsistency() << " findings\n";
  document->printErrors(std::cout);
  const char *steps[] = {"flatten comp", "promoteLocalParameters",
                         "replaceReactions"};
  for (unsigned i = 0; i < sizeof steps / sizeof *steps; ++i) {
    ConversionProperties step;
    step.addOption(steps[i], true);
    if (document->convert(step) != LIBSBML_OPERATION_SUCCESS)
      return 1;
    SBMLWriter().writeSBML(document, std::cout);
  }
  if (!document->setLevelAndVersion(2, 4, false))
    return 1;
  SBMLWriter().writeSBML(document, std::cout);
  delete document;
}
