import { type ComponentProps, type ReactNode, useId } from "react";
import { Field } from "./Field";

interface Props extends ComponentProps<"input"> {
  label: string;
  hint?: ReactNode;
  suggestions?: string[];
}

export function Input({ label, hint, suggestions, ...rest }: Props) {
  const list = useId();
  return (
    <Field label={label} hint={hint}>
      {(control) => (
        <>
          <input
            autoComplete="off"
            autoCapitalize="off"
            spellCheck={false}
            list={suggestions && list}
            {...control}
            {...rest}
          />
          {suggestions && (
            <datalist id={list}>
              {suggestions.map((value) => (
                <option key={value} value={value} />
              ))}
            </datalist>
          )}
        </>
      )}
    </Field>
  );
}
